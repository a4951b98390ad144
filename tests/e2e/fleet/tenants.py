"""The identities that share a daemon in these tests."""

import json
from pathlib import Path

from harness import connect

from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

TOKENS = {"alice": "a1" * 16, "bob": "b2" * 16, "root": "c3" * 16}


def replace(name, text):
    Path("next").write_text(text)
    Path("next").replace(name)


def write_tokens(pairs):
    replace("tokens", "".join(f"{name} {token}\n" for name, token in pairs))


def stub_of(daemon, name):
    return GpuFerryStub(connect(daemon.address, token=TOKENS[name]))


def cli(daemon, name, *args, **options):
    return daemon.cli(f"--token-file={name}.token", *args, **options)


def usage(daemon, name="root"):
    listed = json.loads(cli(daemon, name, "usage", "--json").stdout)["identities"]
    return {identity["name"]: identity for identity in listed}
