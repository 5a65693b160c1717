"""Runs things as a user does: in a new process, untouched by any test's imports or settings."""

import os
import re
import subprocess
import sys
import sysconfig
from textwrap import dedent

from helpers import ROOT


def run(*words):
    """The output of a program that must succeed, with this environment's commands on its path."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        words,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def shell(lines):
    return run("sh", "-ec", lines)


def python(*sources):
    """Later sources see the names of earlier ones, so a test can append its checks."""
    return run(sys.executable, "-c", "\n".join(map(dedent, sources)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
