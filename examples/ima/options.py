"""The flags that the IMA examples share."""

import argparse
from pathlib import Path


def parse(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    parser.add_argument("--seeds", type=int, help="how many to run; 5, or 1 with --quick")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder to write to")
    options = parser.parse_args()
    options.seeds = options.seeds or (1 if options.quick else 5)
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def save(figure, path):
    figure.savefig(path, dpi=80, bbox_inches="tight")
    print(f"Wrote {path}")
