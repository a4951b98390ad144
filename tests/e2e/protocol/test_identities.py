"""Who gets in, what they can see, and how much they can take."""

import json
import re
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import MIB, connect, eventually, run
from messages import F32, Code, OpenUpload, create, download, fails, spec, upload_floats
from pki import Authority
from system import output_of
from test_shared_memory import Session

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

ALICE, BOB, WRONG = "a1" * 16, "b2" * 16, "a1" * 15 + "a2"
SERVICE = pb.DESCRIPTOR.services_by_name["GpuFerry"]


@pytest.fixture
def guarded(start):
    """Starts a daemon with tokens. Its own stub is Alice's."""
    Path("tokens").write_text(f"alice {ALICE}\nbob {BOB}\n")
    return lambda *flags, **options: start("--token-file=tokens", *flags, token=ALICE, **options)


def stub_of(daemon, token):
    return GpuFerryStub(connect(daemon.address, token=token))


def call(channel, path, message=b""):
    """Any kind of method, with one request. Returns its code, its details and its replies."""
    stream = channel.stream_stream(path)(iter([message]), timeout=20)
    replies = []
    try:
        replies.extend(stream)
    except grpc.RpcError as error:
        return error.code(), error.details(), replies
    return Code.OK, "", replies


def listed_methods(address, *flags):
    def listing(*what):
        return output_of("grpcurl", *flags, address, "list", *what).split()

    return ["/" + "/".join(name.rsplit(".", 1)) for one in listing() for name in listing(one)]


@pytest.mark.parametrize("proof", ["token", "certificate", "both"])
def test_without_credentials_only_health_answers(start, proof):
    ca, stranger = Authority(".", "ca"), Authority(".", "stranger")
    cert, key = ca.issue("daemon", "IP:127.0.0.1")
    Path("tokens").write_text(f"alice {ALICE}\n")
    flags = ["--tls-cert", cert, "--tls-key", key, "--log-level=debug"]
    flags += ["--token-file=tokens"] * (proof != "certificate")
    flags += ["--tls-client-ca", ca.cert] * (proof != "token")
    daemon = start(*flags)
    alice = ca.issue("alice")
    right = ["-cacert", ca.cert, "-cert", alice[0], "-key", alice[1]]
    methods = listed_methods(daemon.address, *right, "-H", f"authorization: bearer {ALICE}")
    assert len(methods) == len(SERVICE.methods) + 3
    guarded = [path for path in methods if not path.startswith("/grpc.health.v1.")]
    guarded += ["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "/no.Such/Method"]

    def channel(files, token):
        pems = [path.read_bytes() for path in reversed(files)]
        credentials = grpc.ssl_channel_credentials(ca.cert.read_bytes(), *pems)
        return connect(daemon.address, credentials, token)

    cases = [((), None)]
    if proof != "certificate":
        cases += [(alice, token) for token in [None, WRONG, ALICE[:-1], ALICE + "a", "alice"]]
    if proof != "token":
        cases += [((), ALICE)]
        with channel(stranger.issue("alice"), ALICE) as forged:
            outcomes = [call(forged, path) for path in guarded]
        assert {code for code, _, _ in outcomes} <= {Code.UNAVAILABLE, Code.UNAUTHENTICATED}
    for case in cases:
        with channel(*case) as wrong:
            for path in guarded:
                assert call(wrong, path)[::2] == (Code.UNAUTHENTICATED, []), (case, path)
            assert call(wrong, "/grpc.health.v1.Health/Check") == (Code.OK, "", [b"\x08\x01"])
    with channel(alice, ALICE) as good:
        assert Code.UNAUTHENTICATED not in [
            call(good, path)[0] for path in guarded if "Measure" not in path
        ]
    assert "code=UNAUTHENTICATED" in daemon.log()
    assert ALICE[:12] not in daemon.log()


def requests_naming(theirs, mine):
    """Every way to name a buffer, by method. `mine` is a valid buffer of the same spec."""
    one = {"floats": [1]}
    view = {"buffer_id": theirs, "spec": spec(1, dtype=F32)}
    operands = [{"buffer_id": theirs}, {"view": view}]
    outputs = [{"output_buffer_id": theirs}, {"output_view": view}]
    x = {"expression": {"text": "x"}}
    at, own = {"buffer_id": theirs}, {"buffer_id": mine}
    return {
        "GetBuffer": [at],
        "FreeBuffer": [at],
        "Copy": [{"source": at, "target": own}, {"source": own, "target": at}],
        "Upload": [{"range": at, "data": bytes(4)}],
        "Download": [{"range": at}],
        "FusedMultiplyAdd": [
            {"a": one, "b": one, "c": one, **part}
            for part in [*outputs, *({name: operand} for name in "abc" for operand in operands)]
        ],
        "StreamFusedMultiplyAdd": [
            {"header": {"dtype": F32, "element_count": 1, name: at}}
            for name in ["a", "b", "c", "output"]
        ],
        "Evaluate": [{**x, "arrays": {"x": operand}} for operand in operands]
        + [{**x, "arrays": {"x": one}, **output} for output in outputs],
        "StreamEvaluate": [{"header": {**x, "resident": {"x": operand}}} for operand in operands]
        + [{"header": {**x, "resident": {"x": own}, "output": view}}],
    }


def test_another_identitys_buffers_do_not_exist(guarded, backend):
    daemon = guarded(backend=backend)
    channel = connect(daemon.address, token=BOB)
    bob = GpuFerryStub(channel)
    mine = upload_floats(bob, [5])
    session = Session(daemon.stub)
    on_device, pending = upload_floats(daemon.stub, [7]), create(daemon.stub, 4, pending=True)
    for theirs in [on_device, pending, session.create(4)]:
        unknown = theirs[:-8] + "0" * 8
        for method, requests in requests_naming(theirs, mine).items():
            for request in requests:
                message = getattr(pb, f"{method}Request")(**request).SerializeToString()
                path = f"/{SERVICE.full_name}/{method}"
                code, details, replies = call(channel, path, message)
                assert (code, replies) == (Code.NOT_FOUND, []), request
                missing = call(channel, path, message.replace(theirs.encode(), unknown.encode()))
                assert details == missing[1].replace(unknown, theirs)
        renewed = bob.RenewBuffers(pb.RenewBuffersRequest(buffer_ids=[theirs, mine]))
        assert renewed.missing_buffer_ids == [theirs]
        arrays = {"x": {"buffer_id": theirs}}
        request = pb.RunSessionRequest(arrays=arrays, free_buffer_ids=[theirs], fetch="x")
        (reply,) = bob.RunSession(iter([request]))
        assert (reply.fetch_error.code, reply.results) == (Code.NOT_FOUND.value[0], [])
    assert [buffer.id for buffer in bob.ListBuffers(pb.ListBuffersRequest()).buffers] == [mine]
    session.stub = bob
    with fails(Code.FAILED_PRECONDITION, "session"):
        session.create(4)
    assert download(daemon.stub, on_device) == np.float32(7).tobytes()
    assert daemon.usage().buffers == 4

    # A new method must be added to the above, or be known to name no buffer.
    others = {"RenewBuffers", "ListBuffers", "CreateBuffer", "OpenLocalSession", "GetServerInfo"}
    others |= {"CheckExpression", "MeasureTransfers", "MeasureOverlap", "MeasureNetwork"}
    others |= {"ListIdentities", "EvictIdentity"}
    assert set(SERVICE.methods_by_name) == others | {"RunSession", *requests_naming("", "")}


def test_each_identity_has_limits_of_its_own(guarded, backend):
    limits = ["--identity-memory-limit=1MiB", "--identity-host-memory-limit=64KiB"]
    daemon = guarded(*limits, "--identity-max-buffers=3", backend=backend)
    alice, bob = daemon.stub, stub_of(daemon, BOB)
    session = Session(alice)
    full = create(alice, MIB)
    session.create(60_000)
    with fails(Code.RESOURCE_EXHAUSTED, '"alice" holds 1 MiB of its limit of 1 MiB'):
        create(alice, 1)
    with fails(Code.RESOURCE_EXHAUSTED, "--identity-memory-limit"):
        alice.MeasureOverlap(pb.MeasureOverlapRequest(array_bytes=4096))
    with fails(Code.RESOURCE_EXHAUSTED, "--identity-host-memory-limit"):
        session.create(8000)
    create(alice, 0)
    with fails(Code.RESOURCE_EXHAUSTED, "--identity-max-buffers"):
        create(alice, 0)
    create(bob, MIB)
    alice.FreeBuffer(pb.FreeBufferRequest(buffer_id=full))
    create(alice, MIB)
    session.link.close()
    daemon.free_all()
    nothing = pb.Holdings(memory_bytes=0, host_memory_bytes=0, buffers=0, calls=0)
    eventually(lambda: alice.GetServerInfo(pb.GetServerInfoRequest()).identity.usage == nothing)
    shown = daemon.cli("info", env={"GPUFERRY_CLIENT_TOKEN": BOB}).stdout
    assert '"bob" holds 1 MiB of 1 MiB on the device' in shown


def test_an_identity_at_its_limit_of_calls_holds_up_only_itself(guarded):
    daemon = guarded("--identity-max-calls=1")
    buffer = create(daemon.stub, 1)
    stalled = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().streams == 1)
    with fails(Code.RESOURCE_EXHAUSTED, "--identity-max-calls"):
        create(daemon.stub, 1)
    create(stub_of(daemon, BOB), 1)
    daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=buffer))
    stalled.finish()
    x = np.arange(3e6) % 1000
    np.save("x.npy", x)
    for transport in ["direct", "grpc", "shared"]:  # Stripes and the ring's threads take turns.
        env = {"GPUFERRY_CLIENT_TOKEN": ALICE, "GPUFERRY_CLIENT_TRANSPORT": transport}
        daemon.cli("fma", "x.npy", "x.npy", "x.npy", "-o", f"{transport}.npy", env=env)
        assert np.array_equal(np.load(f"{transport}.npy"), x * x + x)


def test_editors_marks_in_token_files_change_nothing(start):
    text = f"\ufeff  alice\t {ALICE}  \r\n\r\n# bob {BOB}\r\n   \r\ncarol {WRONG} # until May"
    Path("tokens").write_bytes(text.encode())
    daemon = start("--token-file=tokens")
    for token, name in [(ALICE, "alice"), (WRONG, "carol")]:
        Path("mine").write_bytes(f"\ufeff\r\n {token} \r\n\r\n".encode())
        info = json.loads(daemon.cli("info", "--json", "--token-file=mine").stdout)
        assert (info["identity"]["name"], info["transport"]) == (name, "shared")
    env = {"GPUFERRY_CLIENT_TOKEN": BOB}
    assert "does not know the token" in daemon.cli("list", env=env, status=1).stderr
    assert "--token-file" in daemon.cli("list", status=1).stderr
    assert daemon.cli("health").stdout == "serving\n"
    assert "a token alone" in daemon.cli("list", "--token-file=tokens", status=1).stderr
    assert ALICE not in daemon.cli("list", f"--token-file={ALICE}", status=1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nobody\n", "no line"),
        (f"\n{ALICE}\n", "line 2: write a name and a token"),
        (f"{ALICE} alice\n", "line 1: a token has 16"),
        (f"alice {ALICE}\nbob {ALICE}\n", "line 2: an earlier line"),
        (f"alice\0 {ALICE}", "line 1: a name"),
        (f"alice {ALICE}".encode("utf-16"), "UTF-16"),
        (f"José {ALICE}".encode("latin-1"), "in UTF-8"),
        (f"{'é' * 257} {ALICE}", "up to 256"),
    ],
    ids=range(8),
)
def test_a_bad_token_file_is_explained_and_never_quoted(text, cause):
    Path("tokens").write_bytes(text if isinstance(text, bytes) else text.encode())
    flags = ["--backend=cpu", "--pinned-pool=64KiB", "--listen=127.0.0.1:0", "--token-file=tokens"]
    error = run("gpuferryd", *flags, status=1).stderr
    assert cause in error
    assert ALICE[:12] not in error


def test_tokens_rotate_and_buffers_stay_with_the_name(guarded):
    def rewrite(text, logged):
        Path("next").write_text(text)
        Path("next").replace("tokens")
        eventually(lambda: re.search(logged, daemon.log()))

    daemon = guarded()
    buffer = create(daemon.stub, 1)
    rewrite("half a line too many", "WARNING keeping the old credentials")
    assert download(daemon.stub, buffer) == b"\0"
    rewrite(f"alice {WRONG}", "loaded tokens: 1")
    assert download(stub_of(daemon, WRONG), buffer) == b"\0"
    with fails(Code.UNAUTHENTICATED, "does not know"):
        daemon.usage()


def test_a_client_keeps_its_token_off_an_open_network():
    # Only "localhost" and loopback addresses count as local. This spelling stays on loopback.
    flags = ["--server", "127.1:1", "list"]
    env = {"GPUFERRY_CLIENT_TOKEN": ALICE}
    assert "unencrypted" in run("gpuferry", *flags, env=env, status=1).stderr
    assert "cannot connect" in run("gpuferry", *flags, "--insecure", env=env, status=1).stderr


@pytest.mark.parametrize("name", ["José", "山田", "é" * 256], ids=range(3))
@pytest.mark.parametrize("between", ["\n", "\r", "\r\n\ufeff"], ids=range(3))
def test_a_name_may_be_in_any_script(start, name, between):
    Path("tokens").write_bytes(f"bob {BOB}{between}{name}\u00a0{ALICE}".encode())
    daemon = start("--token-file=tokens", token=ALICE)
    assert daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).identity.name == name
