"""Transfers and FMA on each path, beside the peers and the limits."""

import functools
from collections.abc import Iterator

from report import Bar, Row, compare, figure
from rig import (
    GIB,
    KIB,
    MIB,
    SIZE,
    Daemon,
    cuda,
    gbps,
    peer,
    python_script,
    start_tls_daemon,
)

PATHS = {"shared": "shared buffers", "ring": "ordinary memory", "direct": "direct", "grpc": "gRPC"}


@functools.cache
def fma_ms(daemon: Daemon, path: str) -> float:
    return 1e3 * daemon.bench("fma", SIZE, path, "--repeats", 15)["fma"]


@functools.cache
def small_calls(daemon: Daemon, path: str = "auto") -> dict[str, float]:
    times = daemon.bench("small", 0, path, "--repeats", 200)
    return {name: 1e6 * seconds for name, seconds in times.items()}


def fma_bars(daemon: Daemon) -> list[Bar]:
    peers = {
        "CUDA C++, pinned, 3 streams": cuda("fma", SIZE)["overlapped_fma"],
        "CUDA C++, pinned": cuda("fma", SIZE)["pinned_fma"],
        "CUDA C++, ordinary memory": cuda("fma", SIZE)["pageable_fma"],
        "CuPy, ordinary memory": peer("local", SIZE)["cupy"],
        "NumPy, no GPU": peer("local", SIZE)["numpy"],
        "grpcio + CuPy, TCP": peer("grpcio", SIZE)["fma"],
    }
    bars = [Bar(f"gpuferry, {name}", fma_ms(daemon, path), True) for path, name in PATHS.items()]
    return bars + [Bar(name, 1e3 * seconds, False) for name, seconds in peers.items()]


def same_host(daemon: Daemon) -> Iterator[Row]:
    # The machine's speed drifts, so each figure is taken right beside its limit.
    ours = daemon.bench("transfers", SIZE, "shared", "--repeats", 51)
    copies = cuda("copies", SIZE)
    shared, ring = fma_ms(daemon, "shared"), fma_ms(daemon, "ring")
    for name, limit in [("upload", "pinned_in"), ("download", "pinned_out")]:
        rates = gbps(SIZE, ours[name]), gbps(SIZE, copies[limit])
        yield compare(
            f"Shared buffer, {name}", rates[0], "pinned `cudaMemcpy`", rates[1], "GB/s", 0.97
        )
    ms = {
        name: 1e3 * seconds
        for name, seconds in (copies | cuda("fma", SIZE) | peer("local", SIZE)).items()
    }
    work = "FMA, shared buffers"
    yield compare(work, shared, "DMA of its inputs", 3 * ms["pinned_in"], "ms", at_most=1.15)
    yield compare(work, shared, "CUDA C++, pinned", ms["pinned_fma"], "ms")
    yield compare(work, shared, "CUDA C++, pinned, 3 streams", ms["overlapped_fma"], "ms")
    work = "FMA, ordinary memory"
    yield compare(work, ring, "CUDA C++", ms["pageable_fma"], "ms", at_most=0.25)
    yield compare(work, ring, "CuPy", ms["cupy"], "ms")
    yield compare(work, ring, "NumPy, one core", ms["numpy"], "ms")
    first = 1e3 * daemon.bench("fma", SIZE, "ring", "--repeats", 1)["first"]
    yield compare("The same, a client's first call", first, "its later ones", ring, "ms", at_most=2)

    rate = gbps(2 * GIB, cuda("copies", GIB)["device_copy"])
    ours = daemon.bench("resident", GIB, "ring", "--repeats", 21)
    for name, target in [("kernel", 0.95), ("call", None)]:
        moved = gbps(4 * GIB, ours[f"fma_{name}"])
        yield compare(f"FMA, resident, 1 GiB, {name}", moved, "device copy", rate, "GB/s", target)


def network(daemon: Daemon) -> Iterator[Row]:
    raw = gbps(SIZE, min(daemon.bench("raw-tcp", SIZE, "direct", "--repeats", 21).values()))
    ours = daemon.bench("transfers", SIZE, "direct", "--repeats", 21)
    from_python = python_client(daemon, "transfers", "direct")
    over_grpc = daemon.bench("transfers", SIZE, "grpc", "--repeats", 21)
    fma = fma_ms(daemon, "direct")
    for name, seconds in ours.items():
        work, rate = f"{name.title()}, C++", gbps(SIZE, seconds)
        yield compare(work, rate, "raw TCP", raw, "GB/s", 0.75)
        yield compare(work, rate, "gRPC", gbps(SIZE, over_grpc[name]), "GB/s")
        flight = min(time for key, time in peer("flight", SIZE).items() if key.startswith(name))
        yield compare(work, rate, "Arrow Flight + CuPy", gbps(SIZE, flight), "GB/s", 1.5)
        rate = gbps(SIZE, from_python[name])
        yield compare(f"{name.title()}, Python", rate, "raw TCP", raw, "GB/s", 0.7)
    work = "FMA, C++"
    yield compare(work, fma, "uploading its inputs", 3e3 * ours["upload"], "ms", at_most=1.4)
    yield compare(work, fma, "grpcio + CuPy", 1e3 * peer("grpcio", SIZE)["fma"], "ms")

    raw = gbps(GIB, min(daemon.bench("raw-tcp", GIB, "direct").values()))
    for name, seconds in daemon.bench("transfers", GIB, "direct").items():
        yield compare(f"{name.title()}, 1 GiB", gbps(GIB, seconds), "raw TCP", raw, "GB/s", 0.45)

    us, work = small_calls(daemon), "FMA of 1000 floats, C++"
    yield compare(work, us["fma"], "gRPC", small_calls(daemon, "grpc")["fma"], "µs", at_most=0.25)
    yield compare(work, us["fma"], "an empty call", us["empty"], "µs")
    yield compare(work, us["fma"], "grpcio + CuPy", 1e6 * peer("grpcio", SIZE)["small"], "µs")


def tls(_: Daemon) -> Iterator[Row]:
    paths = "direct", "grpc"
    with start_tls_daemon() as daemon:
        cpp = [daemon.bench("transfers", SIZE, path, "--repeats", 11) for path in paths]
        python = [python_client(daemon, "transfers", path) for path in paths]
    for client, runs, targets in [("C++", cpp, (2, 2)), ("Python", python, (3, 1))]:
        for name, target in zip(["upload", "download"], targets, strict=True):
            direct, grpc = (gbps(SIZE, run[name]) for run in runs)
            yield compare(f"{name.title()}, {client}", direct, "gRPC", grpc, "GB/s", target)


def python_client(daemon: Daemon, case: str, transport: str) -> dict[str, float]:
    return python_script("python_client.py", daemon.address, case, transport, SIZE, on=daemon)


def python(daemon: Daemon) -> Iterator[Row]:
    near = python_client(daemon, "shared", "shared")
    direct, grpc = (python_client(daemon, "remote", path) for path in ["direct", "grpc"])
    cupy, small = (peer("local", size)["cupy"] for size in (SIZE, 4000))
    step = peer("cupy-step", 4000)["step"]
    for work, seconds, other, theirs, target in [
        ("FMA, optimized buffers", near["shared"], "CuPy", cupy, 0.125),
        ("FMA, ordinary arrays", near["ring"], "CuPy", cupy, 0.333),
        ("FMA over TCP", direct["fma"], "CuPy", cupy, 1),
        ("FMA over TCP", direct["fma"], "gRPC", grpc["fma"], None),
        ("FMA of 1000 floats", direct["small"], "CuPy", small, 1.7),
        ("FMA of 1000 floats", direct["small"], "gRPC", grpc["small"], None),
        ("A resident step on 1000 floats", direct["step"], "CuPy", step, 6),
        ("A resident step on 1000 floats", direct["step"], "gRPC", grpc["step"], None),
    ]:
        yield compare(work, 1e3 * seconds, other, 1e3 * theirs, "ms", at_most=target)


def sizes(daemon: Daemon) -> Iterator[Row]:
    cases = [("1 KiB", KIB), ("64 KiB", 64 * KIB), ("1 MiB", MIB), ("16 MiB", 16 * MIB)]
    for label, size in [*cases, ("256 MiB", SIZE), ("4 GiB", 4 * GIB)]:
        row = {"Size": label}
        for path, name in PATHS.items():
            repeats = min(100, max(2, 2 * GIB // size))
            times = daemon.bench("transfers", size, path, "--repeats", repeats).values()
            row[name] = " / ".join(figure(gbps(size, time), "").strip() for time in times)
        yield row
