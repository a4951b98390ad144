"""A client that asks for its arrays to outlast the daemon's TTL."""

import json
import queue
import time

import numpy as np
import pytest
from harness import eventually, run
from messages import Code, create, fails, spec

import gpuferry
from gpuferry.v1 import gpuferry_pb2 as pb

HOUR = [("gpuferry-ttl", "1h")]


@pytest.fixture
def daemon(start):
    return start("--buffer-ttl=300ms", "--max-buffer-ttl=2h")


def hours_left(daemon):
    buffers = daemon.stub.ListBuffers(pb.ListBuffersRequest()).buffers
    return [round(buffer.expires_in_ms / 3.6e6) for buffer in buffers]


@pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])
def test_the_cli_asks_by_flag_or_variable(daemon, transport):
    np.save("x.npy", np.zeros(1 << 20))
    cli = ["--transport", transport]
    daemon.cli(*cli, "upload", "x.npy", "--buffer-ttl", "2h")
    daemon.cli(*cli, "eval", "sort(x)", "x=2,1", "--keep", env={"GPUFERRY_CLIENT_BUFFER_TTL": "1h"})
    daemon.cli(*cli, "fma", "1,2", 3, 4, "--keep", "--buffer-ttl", "1h")
    daemon.cli(*cli, "fma", "1,2", 3, 4, "--keep")
    eventually(lambda: hours_left(daemon) == [2, 1, 1])
    assert json.loads(daemon.cli("info", "--json").stdout)["limits"]["max_buffer_ttl_ms"] == 7.2e6


@pytest.mark.parametrize("ttl", [3600, "1h", None])
def test_python_asks_by_argument_or_variable(daemon, monkeypatch, ttl):
    monkeypatch.setenv("GPUFERRY_CLIENT_BUFFER_TTL", "2h" if ttl else "60m")
    with gpuferry.Client(daemon.address, buffer_ttl=ttl) as client:
        kept = client.transfer_to_device(np.arange(3))
        assert (hours_left(daemon), kept.shape) == ([1], (3,))


def test_too_much_or_nonsense_is_refused_at_once(daemon):
    assert (
        "limit of 2h (the daemon's --max-buffer-ttl)"
        in daemon.cli("list", "--buffer-ttl=3h", status=1).stderr
    )
    env = {"GPUFERRY_CLIENT_BUFFER_TTL": "soon"}
    assert "GPUFERRY_CLIENT_BUFFER_TTL" in daemon.cli("list", env=env, status=1).stderr
    for ttl, text in [("3h", "--max-buffer-ttl"), (-1, "TTL"), ("soon", "TTL"), ("1\nh", "ttl")]:
        with pytest.raises(ValueError, match=text):
            gpuferry.Client(daemon.address, buffer_ttl=ttl)


def test_a_daemon_that_states_no_longest_ttl_is_called_too_old(replay):
    address = replay().address
    asked = run("gpuferry", "--server", address, "list", "--buffer-ttl=1h", status=1)
    assert "too old to be asked for a TTL" in asked.stderr
    with pytest.raises(gpuferry.Error, match="too old to be asked for a TTL"):
        gpuferry.Client(address, buffer_ttl="1h")


def test_renewing_extends_but_an_unfinished_buffer_goes_as_usual(daemon):
    ids = pb.RenewBuffersRequest(buffer_ids=[create(daemon.stub, 1)])
    assert daemon.stub.RenewBuffers(ids, metadata=HOUR).expires_in_ms == 3.6e6
    daemon.stub.RenewBuffers(ids)
    daemon.stub.CreateBuffer(pb.CreateBufferRequest(spec=spec(1), pending=True), metadata=HOUR)
    eventually(lambda: daemon.usage().buffers == 1)
    assert hours_left(daemon) == [1]


def test_a_session_outlasts_its_stream_for_as_long_as_was_asked(daemon):
    def left_behind(metadata):
        requests = queue.SimpleQueue()
        requests.put(pb.RunSessionRequest(header={"resumable": True}, statements="x = arange(3.0)"))
        call = daemon.stub.RunSession(iter(requests.get, None), metadata=metadata)
        session_id = next(call).session_id
        call.cancel()
        requests.put(None)
        return [{"header": {"resume_session_id": session_id}}, {"fetch": "x"}]

    def resume(messages):
        return list(daemon.stub.RunSession(pb.RunSessionRequest(**one) for one in messages))

    kept, lost = left_behind(HOUR), left_behind([])
    eventually(lambda: daemon.usage().sessions == 1)
    time.sleep(1.2)  # Sessions are swept every second.
    assert resume(kept)[1].results[0].doubles == [0, 1, 2]
    with fails(Code.NOT_FOUND, "TTL"):
        resume(lost)
