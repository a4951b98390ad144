"""A GPU behind Arrow Flight, and behind grpcio, as one would write them with CuPy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cupy as cp
import grpc
import numpy as np
import pyarrow as pa
from peer_tools import Floats, Samples, random_floats, serving, timed, verify_fma
from pyarrow import flight

BATCH = 1 << 20  # elements
SCHEMA = pa.schema([("x", pa.float32())])
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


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
                yield pa.record_batch([self.device[at : min(at + BATCH, end)].get(stream)], SCHEMA)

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
    with serving(serve_flight, size) as port, ThreadPoolExecutor(8) as pool:

        def striped(move: Any, clients: list[Any]) -> None:
            cuts = [size // 4 * i // len(clients) for i in range(len(clients) + 1)]
            list(pool.map(move, clients, cuts, cuts[1:]))

        for count in (1, 4, 8):
            source, target = random_floats(size, count), np.zeros(size // 4, np.float32)
            clients = [flight.connect(f"grpc://127.0.0.1:{port}") for _ in range(count)]
            samples[f"upload-{count}"] = timed(5, partial(striped, partial(put, source), clients))
            samples[f"download-{count}"] = timed(5, partial(striped, partial(get, target), clients))
            assert np.array_equal(source, target)
    return samples


def serve_grpcio(pipe: Connection, size: int) -> None:
    fused = cp.ElementwiseKernel("T a, T b, T c", "T out", "out = fma(a, b, c)")

    def fma(request: bytes, context: Any) -> Any:
        return fused(*cp.asarray(np.frombuffer(request, np.float32)).reshape(3, -1)).get().tobytes()

    methods = {"Fma": grpc.unary_unary_rpc_method_handler(fma)}
    handler = grpc.method_handlers_generic_handler("Peer", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler], options=UNLIMITED)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    pipe.send(port)
    server.wait_for_termination()


def grpcio(size: int) -> Samples:
    samples = {}
    with serving(serve_grpcio, size) as port:
        call = grpc.insecure_channel(f"127.0.0.1:{port}", UNLIMITED).unary_unary("/Peer/Fma")
        results: list[Floats] = []

        def fma(*operands: Floats) -> None:
            results[:] = [np.frombuffer(call(b"".join(x.data for x in operands)), np.float32)]

        for name, length, repeats in [("small", 4000, 300), ("fma", size, 2)]:
            a, b, c = (random_floats(length, seed) for seed in range(3))
            samples[name] = timed(repeats, partial(fma, a, b, c))
            verify_fma(a, b, c, results[0])
    return samples
