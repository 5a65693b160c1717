"""MkDocs hooks: the API page's entries, and pages for what the manual links to outside docs/.

The manual's links are written for the repository. Whatever they reach outside docs/ joins the
site under its path in the repository, and the links are rewritten to match.

The API is read from the imported package. A static reader cannot follow the five folders that
install as one package, and would miss the options that the zoo's docstrings gain on import.
"""

import inspect
import posixpath
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
API_MARKER = "<!-- api -->"
# The path of a relative link, without its anchor. Code is matched too, so that it is passed over.
LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?P<path>[^\s:#)]+)(?=[#)])", re.DOTALL)
# A section of a Google-style docstring, such as "Args:", and an entry within one.
SECTION = re.compile(r"^(?P<title>[A-Z]\w+):\n(?P<body>(?:\n? {4}.*\n?)+)", re.MULTILINE)
ENTRY = re.compile(r"^([\w*]+(?:, [\w*]+)*):", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README, and everything outside docs/ that a page of the site links to."""
    pending = [ROOT / "README.md", *DOCS.glob("*.md")]
    seen = set(pending)
    while pending:
        source = pending.pop()
        text = _markdown(source)
        if not source.is_relative_to(DOCS):
            files.append(File.generated(config, _uri(source), content=_relink(text, source)))
        for link in LINK.finditer(text):
            target = _target(link, source)
            if target and target not in seen and not target.is_relative_to(DOCS):
                seen.add(target)
                pending.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Rewrite the links of a page in docs/, and fill in the API."""
    if page.file.generated_by:
        return markdown
    markdown = _relink(markdown, DOCS / page.file.src_uri)
    if API_MARKER in markdown:
        markdown = markdown.replace(API_MARKER, "\n\n".join(_api(import_module("latentzoo"), "lz")))
    return markdown


def _api(module: ModuleType, prefix: str) -> Iterator[str]:
    """An entry for each name in a module's `__all__`, and then for those of its public modules."""
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    yield f"## {module.__name__}"
    yield _docstring(module)
    for name, member in members.items():
        if not inspect.ismodule(member):
            yield from _entry(f"{prefix}.{name}", member, level=3)
    for name, member in members.items():
        if inspect.ismodule(member):
            yield from _api(member, f"{prefix}.{name}")


def _entry(name: str, member: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    is_warning = inspect.isclass(member) and issubclass(member, Warning)
    if callable(member) and not is_warning:
        yield f"```python\n{_call(name, member)}\n```"
    yield _docstring(member)
    if inspect.isclass(member):
        for key, value in vars(member).items():
            is_code = inspect.isfunction(value) or isinstance(value, property | cached_property)
            if is_code and value.__doc__ and not key.startswith("_"):
                yield from _entry(f"{member.__name__}.{key}", value, level + 1)


def _call(name: str, function: Any) -> str:
    """How it is called: the signature without its types, and with functions given by name."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    return textwrap.fill(name + signature, width=80, subsequent_indent="    ")


def _docstring(member: Any) -> str:
    def section(found: re.Match[str]) -> str:
        body = ENTRY.sub(r"- `\1`:", textwrap.dedent(found["body"]))
        return f"\n**{found['title']}**\n\n{body}"

    return SECTION.sub(section, inspect.getdoc(member) or "")


def _markdown(source: Path) -> str:
    """A page as it is, a folder as a list of its scripts, and any other file as a listing."""
    title = f"# {source.relative_to(ROOT).as_posix()}\n\n"
    if source.is_dir():
        names = sorted(path.relative_to(source).as_posix() for path in source.rglob("*.py"))
        return title + "".join(f"- [{name}]({name})\n" for name in names)
    text = source.read_text("utf-8")
    if source.suffix == ".md":
        return text
    return f"{title}```{source.suffix[1:] or 'text'}\n{text}```\n"


def _uri(source: Path) -> str:
    """Where a file or folder of the repository lies among the site's sources."""
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    path = source.relative_to(ROOT).as_posix()
    if source.is_dir():
        return f"{path}/index.md"
    return path if source.suffix == ".md" else f"{path}.md"


def _target(link: re.Match[str], source: Path) -> Path | None:
    """What a link reaches in the repository. MkDocs reports a link that reaches nothing."""
    if not link["path"]:
        return None
    target = ((source if source.is_dir() else source.parent) / link["path"]).resolve()
    return target if target.exists() and target.is_relative_to(ROOT) else None


def _relink(text: str, source: Path) -> str:
    folder = posixpath.dirname(_uri(source)) or "."

    def rewrite(link: re.Match[str]) -> str:
        target = _target(link, source)
        return posixpath.relpath(_uri(target), folder) if target else link[0]

    return LINK.sub(rewrite, text)
