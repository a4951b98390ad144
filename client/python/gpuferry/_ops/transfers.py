"""Copies into and out of buffers."""

from collections.abc import Sequence

import numpy as np

from gpuferry._memory.arrays import wire_dtype
from gpuferry._memory.buffers import Buffer, Operand, Resident, memory_of
from gpuferry._ops.work import Work
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Headers
from gpuferry.v1 import gpuferry_pb2 as pb


def copy_here(source: Operand, target: Operand) -> bool:
    """Copies if both ends are in this process."""
    if (a := memory_of(source)) is None or (b := memory_of(target)) is None:
        return False
    np.copyto(b, a.reshape(b.shape), "equiv")
    return True


def copy(source: Operand, target: Operand, daemon: DaemonConnection, context: CallContext) -> None:
    if not copy_here(source, target):
        _Transfer([source], daemon, context).run(target)


def upload(source: Operand, kind: str, daemon: DaemonConnection, context: CallContext) -> Buffer:
    work = _Transfer([source], daemon, context)
    target = work.create_output(source.shape, wire_dtype(source.dtype), kind, pending=True)
    if not copy_here(source, target):
        work.run(target)
    return target.buffer


class _Transfer(Work):
    """Of one input. It or the output is resident."""

    def send(
        self, inputs: Sequence[Operand], out: Operand | None, first: int, headers: Headers = ()
    ) -> None:
        if isinstance(source := inputs[0], Resident) and isinstance(out, Resident):
            request = pb.CopyRequest(source=source.range(), target=out.position())
            self.daemon.stub.unary(self.context, "Copy", request, headers)
        else:
            self.stream(first, source.size)

    def stream(self, first: int, count: int) -> None:
        if isinstance(source := self.inputs[0], Resident):
            request = pb.DownloadRequest(range=source.part(first, count).range())
            self.exchange("Download", request, {}, first, count)
        else:
            assert isinstance(self.out, Resident)
            head = pb.UploadRequest(range=self.out.part(first, count).range())
            self.exchange("Upload", head, {head.DATA_FIELD_NUMBER: [source]}, first, count)
