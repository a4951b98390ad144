"""Uploads an array, computes on it, downloads the result and times a transfer, with stock stubs.

pip install grpcio-tools
python -m grpc_tools.protoc -I proto --python_out=. --grpc_python_out=. gpuferry/v1/gpuferry.proto
PYTHONPATH=. python client/examples/stock_stubs.py
"""

import os
from array import array
from collections.abc import Iterator

import grpc

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

PIECE = 1 << 18  # elements; a message may be 4 MiB at most


def pieces(values: "array[float]") -> Iterator[pb.UploadRequest]:
    yield pb.UploadRequest(create=pb.ArraySpec(dtype=pb.DTYPE_FLOAT32, shape=[len(values)]))
    for at in range(0, len(values), PIECE):
        yield pb.UploadRequest(data=values[at : at + PIECE].tobytes())


def main() -> None:
    stub = GpuFerryStub(grpc.insecure_channel(os.environ.get("GPUFERRY_SERVER", "127.0.0.1:7455")))
    buffer_id = stub.Upload(pieces(array("f", range(1000)) * 2000)).buffer.id
    try:
        x = pb.Operand(buffer_id=buffer_id)
        stub.FusedMultiplyAdd(pb.FusedMultiplyAddRequest(a=x, b=x, c=x, output_buffer_id=buffer_id))
        replies = stub.Download(pb.DownloadRequest(range={"buffer_id": buffer_id}))
        result = array("f", b"".join(reply.data for reply in replies))
        print(f"x * x + x = {result[:4].tolist()} ... {result[-1]}")
    finally:
        stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=buffer_id))

    request = pb.MeasureTransfersRequest(
        sizes_bytes=[1 << 20],
        directions=[pb.DIRECTION_ROUND_TRIP],
        host_memory=[pb.HOST_MEMORY_PINNED],
    )
    for reply in stub.MeasureTransfers(request):
        print(f"1 MiB there and back ({reply.backend}): {reply.results[0].time.mean_ms:.3f} ms")


if __name__ == "__main__":
    main()
