"""Copies into and out of buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuferry._buffers import Operand, Resident
from gpuferry._codec import encode
from gpuferry._work import Work, pieces
from gpuferry.v1 import gpuferry_pb2 as pb


class Copy(Work):
    """Of one input. It or the output is resident."""

    def call(self, inputs: Sequence[Operand], out: Operand | None, first: int) -> None:
        source = inputs[0]
        if isinstance(source, Resident) and isinstance(out, Resident):
            self.unary(
                "Copy", pb.CopyRequest(source=source.range(0, source.size), target=out.position(0))
            )
        else:
            self.stream(first, source.size)

    def stream(self, first: int, count: int) -> None:
        source, out = self.inputs[0], self.out

        def requests() -> Iterator[bytes]:
            if isinstance(source, Resident):
                yield pb.DownloadRequest(range=source.range(first, count)).SerializeToString()
                return
            assert isinstance(out, Resident)
            head = pb.UploadRequest(range=out.range(first, count)).SerializeToString()
            for start, length in pieces(first, count, [source]):
                yield encode(head, {pb.UploadRequest.DATA_FIELD_NUMBER: [source]}, start, length)
                head = b""
            if head:
                yield head

        method = "Upload" if isinstance(source, np.ndarray) else "Download"
        self.exchange(method, requests, first, count)
