"""The life of a session: order, errors, buffers, limits, idling and resuming."""

import json
import signal
import time

import grpc
import numpy as np
import pytest
from harness import MIB, connect, eventually
from numpy.testing import assert_array_equal
from session import ArraySession, ProgramError

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc

# Hours of work on any device, in no memory.
ENDLESS = "sum(sin(broadcast_to(x, (2**21, 2**21))) ** x[:, None])"
ENDLESS_OPERAND = "x = linspace(0.1, 1, 2**21)"


def failure(session, text):
    with pytest.raises(ProgramError) as error:
        session.evaluate(text)
    return error.value


def upload(daemon, values):
    spec = pb.ArraySpec(dtype=pb.DTYPE_FLOAT64, shape=[len(values)])
    request = pb.UploadRequest(create=spec, data=np.float64(values).tobytes())
    return daemon.stub.Upload(iter([request])).buffer.id


def overwrite(daemon, buffer, values):
    whole = pb.BufferRange(buffer_id=buffer)
    daemon.stub.Upload(iter([pb.UploadRequest(range=whole, data=np.float64(values).tobytes())]))


def download(daemon, buffer):
    pieces = daemon.stub.Download(pb.DownloadRequest(range=pb.BufferRange(buffer_id=buffer)))
    return np.frombuffer(b"".join(piece.data for piece in pieces)).tolist()


def test_names_persist_and_only_a_fetch_is_answered(session):
    session.send("y = x * 2", {"x": np.arange(3)})
    session.send("y += 1; del x")
    response = session.ask(fetch="y, sum(y) / 2")
    assert (response.requests_done, response.is_tuple) == (5, True)
    assert np.frombuffer(response.results[0].raw, np.int64).tolist() == [1, 3, 5]
    assert response.results[1].doubles == [4.5]
    assert failure(session, "x").kind == "NAME"


def test_an_error_poisons_only_what_depends_on_it(session):
    session.send("a = ones(3)\nb = a + ones(4)\nc = b * 2; d = a * 2")
    response = session.ask(fetch="d")
    assert response.results[0].doubles == [2, 2, 2]
    assert (response.statement_error.statement, response.statement_error.line) == (2, 2)
    error = failure(session, "c")
    assert (error.kind, error.statement, error.line, error.column) == ("VALUE", 2, 2, 7)
    assert "(3,)" in str(error)
    assert not session.ask("b = a", fetch="b").HasField("statement_error")


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
def test_a_bad_index_surfaces_at_the_fetch_that_depends_on_it(daemon, fuse, bad):
    with ArraySession(daemon.stub, fuse) as session:
        session.run(
            "x = arange(3.0)\ny = x[i]; z = x[j]\nw = x + 0; w[i] = 1", i=[0, bad], j=[0, 2]
        )
        assert session.evaluate("z").tolist() == [0, 2]
        for text in ["y", "sum(y) + z", "y[:1]", "y[:0]", "sort(y)", "nonzero(y)", "x[i][:1] * 2"]:
            error = failure(session, text)
            assert error.kind == "INDEX", text
        assert (failure(session, "y").line, failure(session, "w").line) == (2, 3)


@pytest.mark.parametrize("text", ["argmax(x[[7]])", "argsort(x[[7]])", "zeros((3, 0))[[7]]"])
def test_a_result_that_needs_no_values_still_fails_with_its_input(session, text):
    session.check(text, x=np.arange(3))


def test_thousands_of_checks_in_flight_keep_their_verdicts(session):
    session.run("x = arange(4); bad = x[i]; t = zeros(2, int)", i=[0, 4], j=[1, 2])
    session.run("t = t + x[j]\n" * 6000)
    assert session.evaluate("t").tolist() == [6000, 12000]
    assert failure(session, "bad + t").kind == "INDEX"


def test_a_name_keeps_the_value_that_it_was_computed_from(session):
    text = "y = x * 2; v = x[1:]; z = x.copy(); x[:] = 7; x[0] = 1; del x; y, v, z"
    session.check(text, x=np.arange(4))
    session.check("x[1:] = x[:-1]; x", x=np.arange(100_000))
    session.check("x[1:9] = x[:8]; x[0] = x[1]; x", x=np.arange(100_000))
    session.check("x += x.T; x", x=np.arange(250_000).reshape(500, 500))


def test_a_stencil_on_a_large_array_keeps_its_border(session):
    step = "u[1:-1, 2:-1] = u[:-2, 2:-1] + u[2:, :-3]; "
    session.check(f"u = arange(2100 * 1100).reshape(2100, 1100) % 7 * 1; {step * 2} u")


def test_a_buffer_is_read_where_it_lies_and_never_written(daemon, session):
    buffer = upload(daemon, [1, 2, 3])
    bind = {"x": pb.Operand(buffer_id=buffer)}
    session.ask(arrays=bind, acknowledge=True)
    assert daemon.usage().memory_bytes == 24
    session.ask("y = x * 2; x[0] = 9", acknowledge=True)
    assert download(daemon, buffer) == [1, 2, 3]
    overwrite(daemon, buffer, [0, 0, 0])
    assert [v.tolist() for v in session.evaluate("x, y")] == [[9, 2, 3], [2, 4, 6]]


def test_copies_do_not_follow_later_writes_to_a_buffer(daemon, session):
    buffer = upload(daemon, [1])
    text = "c = x.copy(); z = zeros(1); z[:] = x; s = x[0]; f = x.astype(float64)"
    session.ask(text, arrays={"x": pb.Operand(buffer_id=buffer)}, acknowledge=True)
    overwrite(daemon, buffer, [7])
    assert [v.item() for v in session.evaluate("x, c, z, s, f")] == [7, 1, 1, 1, 1]

    ones = np.ones(4096)
    for before, fetch, after, other in [
        ("old = a.copy()", "a", "", "old[1]"),
        ("", "a", "old = a.copy()", "old[1]"),
        ("", "a.copy()", "", "a[1]"),
        ("outer = a[:, None] * a", "a", "", "outer[1, 1]"),
    ]:
        kept = session.ask(before, {"a": ones}, fetch=fetch, result_form=pb.RESULT_FORM_NEW_BUFFER)
        session.run(after)
        overwrite(daemon, kept.buffers[0].id, ones * 7)
        assert session.evaluate(other) == 1, (before, fetch, after)


def test_results_become_ordinary_buffers(daemon):
    with ArraySession(daemon.stub) as session:
        form = pb.RESULT_FORM_NEW_BUFFER
        response = session.ask("x = arange(4.0)", fetch="x, x, x[::-2]", result_form=form)
        session.run("x[:] = 0")
        assert session.evaluate("x").tolist() == [0] * 4
    ids = [buffer.id for buffer in response.buffers]
    assert ids == [result.buffer_id for result in response.results]
    assert [download(daemon, id_) for id_ in ids] == [[0, 1, 2, 3], [0, 1, 2, 3], [3, 1]]


def test_a_failed_fetch_leaves_no_buffer(daemon, session):
    session.run("x = arange(4.0)", i=[9])
    response = session.ask(fetch="x + 1, x[i]", result_form=pb.RESULT_FORM_NEW_BUFFER)
    assert response.fetch_error.kind == pb.ERROR_KIND_INDEX
    assert not daemon.stub.ListBuffers(pb.ListBuffersRequest()).buffers


def test_no_earlier_owners_bytes_are_readable(daemon):
    size = 1 << 16
    with ArraySession(daemon.stub) as first:
        first.evaluate(f"sort(full({size}, 77.0))")
    with ArraySession(daemon.stub) as second:
        for text in [f"x = empty({size}); x[5:9] = 0; x", f"x = empty({size}); x[[1, 2]] = 0; x"]:
            assert not second.evaluate(text).any()
        assert failure(second, f"x = empty({size}); x[[{size}]] = 0; x").kind == "INDEX"


def test_shapes_are_64_bit_and_checked(session):
    assert session.evaluate("broadcast_to(arange(3), (2**40, 3))[2**40 - 1]").tolist() == [0, 1, 2]
    assert session.evaluate("arange(2**40)[-2**39 :: 2**38]").tolist() == [2**39, 3 * 2**38]
    assert session.evaluate("arange(4)[:: 2**63 - 1]").tolist() == [0]
    for text in ["zeros((2**32, 2**32))", "ones((2**30, 1)) + ones(2**30)", "zeros((1,) * 65)"]:
        assert failure(session, text).kind in ["VALUE", "TYPE"], text


def test_more_than_2_to_the_31_elements(start, backend):
    daemon = start(backend=backend)
    size = 2**31 + 5
    with ArraySession(daemon.stub) as session:
        session.run(f"x = zeros({size}, int8); x[-2] = 3; x[[{size - 1}]] = 1")
        assert [v.item() for v in session.evaluate("argmax(x), x[[-1]]")] == [size - 2, 1]


def test_temporaries_count_against_the_identity(start, backend):
    daemon = start("--identity-memory-limit", "16MiB", backend=backend)
    with ArraySession(daemon.stub) as session:
        session.run("x = sin(arange(2**20))")
        error = failure(session, "sum(sort(concat([x, x])))")
        assert error.code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
        assert "--identity-memory-limit" in str(error)
        # Blocks of other sizes that lie idle make way.
        for size in range(2**18, 2**18 + 8):
            assert session.evaluate(f"cumsum(ones({size}))[-1]") == size
        eventually(lambda: daemon.usage().memory_bytes == 8 * MIB)
    daemon.assert_idle()


def test_tiny_arrays_count_against_the_identity(start, backend):
    daemon = start("--identity-memory-limit", "1MiB", backend=backend)
    with ArraySession(daemon.stub) as session:
        session.run(f"t = [{'x + x, ' * 1000}]", x=np.ones(1, np.uint8))
        assert "--identity-memory-limit" in str(failure(session, "t[-1]"))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64"])
def test_writing_a_few_elements_takes_little_memory(start, backend, dtype):
    daemon = start("--identity-memory-limit", "12MiB", backend=backend)
    with ArraySession(daemon.stub) as session:
        session.check(
            "x = zeros(2**23 // v.itemsize, v.dtype); x[i] = v; add.at(x, i, v[::-1]); x[:5], x[i]",
            i=np.array([3, 0, 3, -1, 1, 0]),
            v=np.array([200, 0, 0, 5, 1, 100]).astype(dtype),
        )


def test_idle_memory_takes_only_part_of_the_identitys_limit(start, backend):
    daemon = start("--identity-memory-limit", "32MiB", backend=backend)
    with ArraySession(daemon.stub) as session:
        for size in range(MIB, MIB + 100):
            assert session.evaluate(f"x = ones({size}, uint8); x[0] = 2; x[0]") == 2
            assert daemon.usage().memory_bytes < 12 * MIB


def test_a_loop_that_never_fetches_stays_in_bounded_memory(start, backend):
    daemon = start("--identity-memory-limit", "96MiB", backend=backend)
    chunk = np.ones(MIB // 16)
    with ArraySession(daemon.stub) as session:
        session.run("t = 0; y = zeros(8); i = arange(8)")

        def work(rounds):
            for _ in range(rounds):
                session.send("t = t + sum(c)\n" + "y = y[i] * 0.5 + 1\n" * 200, {"c": chunk})
            assert session.evaluate("y").tolist() == [2] * 8
            return daemon.peak_memory()

        before = work(200)
        assert work(400) < before + 64 * MIB
        assert session.evaluate("t") == 600 * chunk.size


def test_ever_new_shapes_scalars_and_formulas_stay_in_bounded_memory(start, backend):
    daemon = start(backend=backend)
    with ArraySession(daemon.stub) as session:

        def work(numbers):
            for n in numbers:
                # Each number's bits spell another loop.
                steps = "".join(f"y = y {'+-'[int(bit)]} x; " for bit in f"{n:b}")
                session.send(f"x = full({n}, {n}); y = x; {steps} t += sum(y)")
                if n % 20 == 0:
                    session.send("worst = maximum(worst, abs(fft.fft(x)[0] / sum(x) - 1))")
            assert session.evaluate("worst") < 1e-9
            return daemon.peak_memory()

        session.run("t = worst = 0")
        before = work(range(1, 2000))
        assert work(range(2000, 6000)) < before + 128 * MIB
        signs = {n: 1 + n.bit_length() - 2 * n.bit_count() for n in range(1, 6000)}
        assert session.evaluate("t") == sum(n * n * sign for n, sign in signs.items())


def test_long_work_lets_others_through_and_can_be_cancelled(daemon):
    with ArraySession(daemon.stub) as busy, ArraySession(daemon.stub) as other:
        busy.send(ENDLESS_OPERAND, fetch=ENDLESS)
        eventually(lambda: daemon.usage().memory_bytes > 0)
        for k in range(20):
            assert other.evaluate("sum(arange(k))", k=k) == k * (k - 1) // 2
        busy.cancel()
        eventually(lambda: daemon.usage().sessions == 1, 10)


def test_many_short_steps_can_be_cancelled(daemon):
    with ArraySession(daemon.stub) as busy:
        busy.explain("b = ones((6000, 6000), float32) / 6000; b[0, 0] = 0; h = b[0].copy()")
        busy.send("h = h @ b\n" * 4000, fetch="h")
        time.sleep(0.1)
        busy.cancel()
        eventually(lambda: daemon.usage().sessions == 0, 5)


def test_a_session_resumes_and_no_statement_runs_twice(daemon):
    first = ArraySession(daemon.stub, resumable=True)
    first.run("n = zeros(2, int)")
    for _ in range(500):
        first.send("n += 1")
    first.cancel()
    with ArraySession(daemon.stub, resume_session_id=first.opening.session_id) as second:
        for _ in range(502 - second.opening.requests_done):
            second.send("n += 1")
        assert second.evaluate("n").tolist() == [500, 500]


def test_a_benchmark_notices_statements_that_nobody_waits_for(daemon):
    def open_jobs():
        info = daemon.stub.GetServerInfo(pb.GetServerInfoRequest())
        return info.jobs_started - info.jobs_ended

    session = ArraySession(daemon.stub)
    session.evaluate(f"{ENDLESS_OPERAND}; x[0]")
    session.send(f"s = float({ENDLESS})")
    eventually(open_jobs)
    flags = ["--size", 1, "--iterations", 1, "--daemon-only", "--memory", "pinned", "--json"]
    results = json.loads(daemon.cli("bench", *flags).stdout)["results"]
    session.cancel()
    assert {result["disturbed"] for result in results} == {True}


def test_resuming_ends_the_earlier_stream_and_says_what_was_lost(daemon):
    first = ArraySession(daemon.stub, resumable=True)
    first.evaluate(f"{ENDLESS_OPERAND}; x[0]")
    jobs = lambda: daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).jobs_started  # noqa: E731
    before = jobs()
    first.send(f"s = {ENDLESS}\nn = zeros(2)\n" + "n = n + 1\n" * 2000 + "m = 5", fetch="s")
    eventually(lambda: jobs() > before)
    with ArraySession(daemon.stub, resume_session_id=first.opening.session_id) as second:
        assert second.evaluate("x[-1]") == 1
        assert "lost" in str(failure(second, "s"))
        for text, value in [("n[0]", 2000), ("m", 5)]:
            response = second.ask(fetch=f"float64({text})")
            assert response.HasField("fetch_error") or response.results[0].doubles == [value]
        assert second.evaluate("x[0]") == 0.1
    first.cancel()


def test_labels_come_back_in_errors_and_plans(session):
    session.send("x = arange(9); y = x[x + 1]", labels=[7, 8])
    assert session.ask(fetch="y + 1").fetch_error.label == 8
    assert [step.label for step in session.ask("z = sin(x)", labels=[9], explain=True).plan] == [9]


def test_an_abandoned_request_poisons_only_what_it_would_write(session):
    session.run("x = arange(3); y = arange(3)")
    session.send("y[0] = 5; z = x + 1", abandon=True)
    for name in "yz":
        assert session.ask(fetch=name).fetch_error.code == grpc.StatusCode.ABORTED.value[0]
    assert session.evaluate("x").tolist() == [0, 1, 2]


def test_an_empty_fetch_gives_idle_memory_back(daemon, session):
    assert session.evaluate(f"x = ones({8 * MIB}, uint8); x[0] = 2; x[0]") == 2
    session.ask("del x", fetch="()")
    assert daemon.usage().memory_bytes < MIB


def test_a_session_that_is_left_expires(start):
    daemon = start("--buffer-ttl", "1s")
    left = ArraySession(daemon.stub, resumable=True)
    left.evaluate("x = sin(arange(1000)); x")
    left.cancel()
    daemon.assert_idle()
    with pytest.raises(grpc.RpcError, match="arrays are lost") as error:
        ArraySession(daemon.stub, resume_session_id=left.opening.session_id)
    assert error.value.code() == grpc.StatusCode.NOT_FOUND


def test_another_identity_cannot_resume_a_session(start, tmp_path):
    (tmp_path / "tokens").write_text(f"a {'a' * 32}\nb {'b' * 32}\n")
    daemon = start("--token-file", tmp_path / "tokens", token="a" * 32)
    with ArraySession(daemon.stub, resumable=True) as own:
        with connect(daemon.address, token="b" * 32) as channel:
            stub = gpuferry_pb2_grpc.GpuFerryStub(channel)
            with pytest.raises(grpc.RpcError) as e:
                ArraySession(stub, resume_session_id=own.opening.session_id)
        assert e.value.code() == grpc.StatusCode.NOT_FOUND
        assert own.evaluate("1 + 1") == 2


def test_an_idle_session_outlives_the_timeouts_and_holds_up_no_drain(start):
    daemon = start("--stall-timeout", "200ms", "--buffer-ttl", "1s", "--drain-timeout", "60s")
    session = ArraySession(daemon.stub)
    session.run("y = x + 1", x=[1, 2])
    time.sleep(2.5)
    assert_array_equal(session.evaluate("y"), [2, 3])
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.process.wait(20) == 0
    session.cancel()


def test_a_session_counts_as_a_buffer_of_its_identity(start):
    daemon = start("--identity-max-buffers", "1")
    with ArraySession(daemon.stub), pytest.raises(grpc.RpcError, match="a session counts as one"):
        ArraySession(daemon.stub)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1;" * (MIB // 6 + 1), "longer|bytes"),
        ("(" * 1000 + "1" + ")" * 1000, "nest"),
        ("".join(f"n{i}=0\n" for i in range(70_000)), "names"),
        ("x = arange(3); lexsort([x] * 100000)", "operations"),
    ],
    ids=["text", "nesting", "names", "operations"],
)
def test_a_program_past_a_limit_is_refused_and_the_session_goes_on(session, text, cause):
    with pytest.raises(ProgramError, match=cause):
        session.run(text)
    assert session.evaluate("1 + 1") == 2
