"""The lines of the user's source, each with a number that the daemon gives back as a label."""

import itertools
import linecache
import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_labels: dict[tuple[str, int], int] = {}
_unused = itertools.count(1)


def current_label() -> int:
    frame = sys._getframe(4)  # The nearer ones are always ours, and each takes time to look at.
    while (file := frame.f_code.co_filename).startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    place = file, frame.f_lineno
    return _labels.get(place) or _labels.setdefault(place, next(_unused))


def stack_level() -> int:
    """For a warning that the caller gives."""
    frame, level = sys._getframe(1), 1
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
        frame, level = frame.f_back, level + 1
    return level


def describe(label: int) -> tuple[str, int, str]:
    """The file, the line's number and its text."""
    found = (place for place, own in _labels.copy().items() if own == label)
    file, line = next(found, ("<a fetch>", 0))
    return file, line, linecache.getline(file, line).strip()
