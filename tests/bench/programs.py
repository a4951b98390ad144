"""Array programs in a session."""

import math
from collections.abc import Iterator

from program_cases import BYTES, CASES
from report import Row, compare
from rig import Daemon, cuda, gbps, peer, python_script, start_daemon


def session(daemon: Daemon, case: object) -> dict[str, float]:
    return python_script("session_client.py", daemon.address, case)


def resident_rows() -> Iterator[Row]:
    with start_daemon("env", "GPUFERRY_COMPILE=first") as compiled:
        ours = session(compiled, "resident")
    cupy = peer("cupy-programs", BYTES)
    copy = gbps(2 * BYTES, cuda("copies", BYTES)["device_copy"])
    for number, case in enumerate(CASES):
        checksums = ours[f"{number}_checksum"], cupy[f"{number}_checksum"]
        if not math.isclose(*checksums, rel_tol=1e-3):
            raise SystemExit(f"{case.title}: gpuferry and CuPy give the checksums {checksums}")
        seconds, theirs = ours[f"{number}"], cupy[f"{number}"]
        if case.moved:
            rate = gbps(case.moved, seconds)
            row = compare(case.title, rate, "device copy", copy, "GB/s", case.target)
        else:
            row = compare(case.title, 1 / seconds, "CuPy", 1 / theirs, "runs/s", case.target)
        yield row | {"Times CuPy's speed": f"{theirs / seconds:.1f}"}


def small_rows() -> Iterator[Row]:
    with start_daemon() as fresh:
        unseen = session(fresh, "unseen")
        session(fresh, 40)  # long enough for the compiler to finish
        early = fresh.peak_mib()
        statement = session(fresh, 100)["statement"]
        late = fresh.peak_mib()
    for work, name in [("A program never seen before", "unseen"), ("The slowest of 36", "slowest")]:
        yield compare(work, 1e3 * unseen[name], "a bound", 5, "ms", at_most=1)
    yield compare("One of 10,000 statements", 1e6 * statement, "a bound", 5, "µs", at_most=1)
    yield compare("Peak memory, a million more", late, "before them", early, "MiB", at_most=1.1)


def programs(_: Daemon) -> Iterator[Row]:
    yield from resident_rows()
    for row in small_rows():
        yield row | {"Times CuPy's speed": ""}
