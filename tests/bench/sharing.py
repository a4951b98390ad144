"""How a daemon shares its GPU between identities."""

import secrets
import tempfile
from collections.abc import Iterator

from report import Row, compare
from rig import Daemon, python_script, start_daemon


def sharing(_: Daemon) -> Iterator[Row]:
    tokens = [secrets.token_hex(16) for _identity in range(2)]
    with tempfile.NamedTemporaryFile("w") as file:
        print(f"first {tokens[0]}\nsecond {tokens[1]}", file=file, flush=True)
        with start_daemon(flags=["--token-file", file.name]) as guarded:
            got = python_script("sharing_client.py", guarded.address, *tokens)
    for name, kind in [
        ("loops", "fused loops"),
        ("flat", "one expression"),
        ("products", "`x @ x`"),
    ]:
        work, p99 = f"A small call's p99 beside 40 programs of {kind}", 1e3 * got[f"{name}_p99"]
        yield compare(work, p99, "a bound", 20, "ms", at_most=1)
        rates = {"40 programs": got[f"{name}_first"], "one program": got[f"{name}_second"]}
        both = sum(rates.values())
        for count, rate in rates.items():
            yield compare(f"The identity with {count}", rate, "both", both, "runs/s", at_least=0.4)
        yield compare("Both", both, "one program alone", got[f"{name}_alone"], "runs/s")
