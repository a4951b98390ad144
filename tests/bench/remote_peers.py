"""A GPU behind Arrow Flight, and behind grpcio, as one would write them with CuPy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cupy as cp
import cupyx
import grpc
import numpy as np
import pyarrow as pa
from peer_tools import Floats, Samples, random_floats, serving, timed, verify_fma
from pyarrow import flight

BATCH = 1 << 20  # elements
SCHEMA = pa.schema([("x", pa.float32())])
CHUNK = 1 << 18  # elements of each operand, which keeps a message under 4 MiB


class FlightGpu(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, size: int) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self.device = cp.empty(size // 4, np.float32)

    def do_put(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        at = int(descriptor.command)
        with cp.cuda.Stream(non_blocking=True) as stream:
            for chunk in reader:
                values = chunk.data[0].to_numpy()
                self.device[at : at + len(values)].set(values)
                at += len(values)
            stream.synchronize()

    def do_get(self, context: Any, ticket: Any) -> Any:
        begin, end = map(int, ticket.ticket.split())
        stream = cp.cuda.Stream(non_blocking=True)

        def batches() -> Iterator[Any]:
            for at in range(begin, end, BATCH):
                part = self.device[at : min(at + BATCH, end)]
                pinned = cupyx.empty_pinned(part.shape, np.float32)  # from CuPy's pool
                part.get(stream, out=pinned)
                yield pa.record_batch([pinned], SCHEMA)

        return flight.GeneratorStream(SCHEMA, batches())


def serve_flight(pipe: Connection, size: int) -> None:
    server = FlightGpu(size)
    pipe.send(server.port)
    server.serve()


def put(values: Floats, client: Any, begin: int, end: int) -> None:
    writer, _ = client.do_put(flight.FlightDescriptor.for_command(str(begin)), SCHEMA)
    with writer:
        for at in range(begin, end, BATCH):
            writer.write_batch(pa.record_batch([values[at : min(at + BATCH, end)]], SCHEMA))


def get(values: Floats, client: Any, begin: int, end: int) -> None:
    for chunk in client.do_get(flight.Ticket(f"{begin} {end}")):
        values[begin : begin + chunk.data.num_rows] = chunk.data[0].to_numpy()
        begin += chunk.data.num_rows


def arrow_flight(size: int) -> Samples:
    samples = {}
    with serving(serve_flight, size) as port, ThreadPoolExecutor(16) as pool:

        def striped(move: Any, clients: list[Any]) -> None:
            cuts = [size // 4 * i // len(clients) for i in range(len(clients) + 1)]
            list(pool.map(move, clients, cuts, cuts[1:]))

        source, target = random_floats(size, 1), np.zeros(size // 4, np.float32)
        for count in (1, 4, 8, 16):
            source += 1
            clients = [flight.connect(f"grpc://127.0.0.1:{port}") for _ in range(count)]
            samples[f"upload-{count}"] = timed(5, partial(striped, partial(put, source), clients))
            samples[f"download-{count}"] = timed(5, partial(striped, partial(get, target), clients))
            assert np.array_equal(source, target)
    return samples


def serve_grpcio(pipe: Connection, size: int) -> None:
    fused = cp.ElementwiseKernel("T a, T b, T c", "T out", "out = fma(a, b, c)")

    def fma(request: bytes, context: Any) -> Any:
        return fused(*cp.asarray(np.frombuffer(request, np.float32)).reshape(3, -1)).get().tobytes()

    def stream(requests: Iterator[bytes], context: Any) -> Iterator[Any]:
        return (fma(request, context) for request in requests)

    methods: dict[str, Any] = {
        "Fma": grpc.unary_unary_rpc_method_handler(fma),
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
    }
    handler = grpc.method_handlers_generic_handler("Peer", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    pipe.send(port)
    server.wait_for_termination()


def grpcio(size: int) -> Samples:
    samples = {}
    with serving(serve_grpcio, size) as port:
        channel = grpc.insecure_channel(f"127.0.0.1:{port}")
        unary: Any = channel.unary_unary("/Peer/Fma")
        stream: Any = channel.stream_stream("/Peer/Stream")

        def fma(operands: list[Floats], out: Floats) -> None:
            starts = range(0, len(out), CHUNK)
            requests = (b"".join(x[at : at + CHUNK].data for x in operands) for at in starts)
            replies = stream(requests) if len(starts) > 1 else map(unary, requests)
            for at, reply in zip(starts, replies, strict=True):
                out[at : at + CHUNK] = np.frombuffer(reply, np.float32)

        for name, length, repeats in [("small", 4000, 300), ("fma", size, 3)]:
            a, b, c, out = (random_floats(length, seed) for seed in range(4))
            samples[name] = timed(repeats, partial(fma, [a, b, c], out))
            verify_fma(a, b, c, out)
    return samples
