"""What is wrong with a run and what to try, as data from which each interface makes its words."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Spelling = Callable[[str, Any], str]


def as_keyword(name: str, value: Any) -> str:
    return f"{name}={json.dumps(value)}"


class Advice(NamedTuple):
    finding: str
    remedies: Sequence[Mapping[str, Any] | str] = ()  # each is keywords of the fit, or words

    def text(self, spell: Spelling = as_keyword) -> str:
        tries = [
            each if isinstance(each, str) else " with ".join(map(spell, each, each.values()))
            for each in self.remedies
        ]
        return f"{self.finding} Try {', or '.join(tries)}." if tries else self.finding
