"""Shorthand for the protocol, as a user of the generated stubs would write it."""

import contextlib
import threading

import grpc
import numpy as np
import pytest

from gpuferry.v1 import gpuferry_pb2 as pb

Code = grpc.StatusCode
F32 = pb.DTYPE_FLOAT32


def spec(*shape, dtype=pb.DTYPE_UINT8):
    return pb.ArraySpec(dtype=dtype, shape=shape)


def create(stub, *shape, dtype=pb.DTYPE_UINT8, pending=False):
    request = pb.CreateBufferRequest(spec=spec(*shape, dtype=dtype), pending=pending)
    return stub.CreateBuffer(request).buffer.id


def upload(stub, *messages):
    return stub.Upload(pb.UploadRequest(**message) for message in messages)


def upload_floats(stub, values):
    values = np.float32(values)
    return upload(
        stub, {"create": spec(*values.shape, dtype=F32), "data": values.tobytes()}
    ).buffer.id


def download(stub, buffer_id, **part):
    replies = stub.Download(pb.DownloadRequest(range={"buffer_id": buffer_id, **part}))
    return b"".join(reply.data for reply in replies)


def fma(stub, a, b, c, **destination):
    return stub.FusedMultiplyAdd(pb.FusedMultiplyAddRequest(a=a, b=b, c=c, **destination))


def stream_fma(stub, *messages):
    requests = (pb.StreamFusedMultiplyAddRequest(**message) for message in messages)
    return b"".join(reply.data for reply in stub.StreamFusedMultiplyAdd(requests))


def dtype_number(dtype):
    return pb.Dtype.Value(f"DTYPE_{np.dtype(dtype).name.upper()}")


def scalar(value):
    if isinstance(value, np.generic):
        return {**scalar(value.item()), "dtype": dtype_number(value.dtype)}
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return {"big_int_value": str(value)}
    return {f"{type(value).__name__}_value": value}


def expression(text, **scalars):
    return {"text": text, "scalars": {name: scalar(value) for name, value in scalars.items()}}


def inline(x):
    dtype = dtype_number(x.dtype)
    return {"raw": x.tobytes(), "dtype": dtype, "shape": x.shape, "zero_dim": x.ndim == 0}


def evaluate(stub, text, **operands):
    arrays = {name: inline(x) for name, x in operands.items() if isinstance(x, np.ndarray)}
    scalars = {name: value for name, value in operands.items() if name not in arrays}
    request = pb.EvaluateRequest(
        expression=expression(text, **scalars), arrays=arrays, result_form=pb.RESULT_FORM_RAW
    )
    result = stub.Evaluate(request).result
    values = np.frombuffer(result.raw, pb.Dtype.Name(result.dtype).removeprefix("DTYPE_").lower())
    return values.reshape(() if result.zero_dim else result.shape or -1)


@contextlib.contextmanager
def fails(code, text):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code(), text in caught.value.details()) == (code, True), caught.value


class OpenUpload:
    """An upload of two bytes that stands still after the first."""

    def __init__(self, stub):
        self._go_on = threading.Event()
        self.future = stub.Upload.future(self._messages())
        self.future.add_done_callback(lambda _: self._go_on.set())

    def _messages(self):
        yield pb.UploadRequest(create=spec(2), data=b"a")
        self._go_on.wait(60)
        yield pb.UploadRequest(data=b"b")

    def finish(self):
        self._go_on.set()
        return self.future.result(20)
