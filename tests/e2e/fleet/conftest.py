from pathlib import Path

import pytest
from replay import Replay
from tenants import TOKENS, write_tokens


@pytest.fixture
def shared(start):
    """Starts a daemon for alice, bob and the admin root. Its own stub is root's."""
    write_tokens(TOKENS.items())
    for name, token in TOKENS.items():
        Path(f"{name}.token").write_text(token)

    def start_daemon(*flags, **options):
        flags = "--token-file=tokens", "--admin=root", "--pinned-pool=16MiB", *flags
        return start(*flags, token=TOKENS["root"], **options)

    return start_daemon


@pytest.fixture
def replay():
    servers = []

    def start_replay(*args, **options):
        servers.append(Replay(*args, **options))
        return servers[-1]

    yield start_replay
    for one in servers:
        one.server.stop(0).wait()
