"""Reads exceptions.txt. As a plugin in a run of the released tests, it makes pytest hold to it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

PARTS = frozenset({"daemon", "cli", "package"})


@dataclass(frozen=True)
class Entry:
    test: str
    parts: frozenset[str]
    reason: str

    @property
    def file(self) -> str:
        return self.test.partition("::")[0]

    def matches(self, test: str) -> bool:
        pattern = re.escape(self.test).replace(r"\*", ".*")
        return bool(re.fullmatch(pattern + r"(\[.*\])?", test))


def read(path: Path) -> list[Entry]:
    entries = []
    for line in path.read_text().splitlines():
        if line.strip() and not line.startswith("#"):
            test, parts, reason = (*map(str.strip, line.split(" | ", 2)), "", "")[:3]
            if not (reason and parts and set(parts.split()) <= PARTS):
                raise pytest.UsageError(f"{path.name}: this is not TEST | PARTS | REASON: {line}")
            entries.append(Entry(test, frozenset(parts.split()), reason))
    return entries


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    todays_parts = set(os.environ["GPUFERRY_TODAYS_PARTS"].split())
    tests = {f"{item.path.name}::{item.nodeid.partition('::')[2]}": item for item in items}
    files = {item.path.name for item in items}
    for entry in read(Path("exceptions.txt")):
        listed = [item for test, item in tests.items() if entry.matches(test)]
        if entry.file in files and not listed:
            raise pytest.UsageError(f"exceptions.txt: the release has no test {entry.test}")
        if entry.parts <= todays_parts:
            for item in listed:
                run = not entry.reason.startswith("Not run:")
                item.add_marker(pytest.mark.xfail(reason=entry.reason, strict=True, run=run))
