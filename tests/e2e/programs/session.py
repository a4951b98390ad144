"""RunSession through a stock stub, and the same texts through NumPy."""

import ast
import queue
import warnings

import numpy as np
import pytest

from gpuferry.v1 import gpuferry_pb2 as pb

INLINE_BYTES = 1 << 20

# The first that fits counts: an AxisError is a ValueError and an IndexError too.
KINDS = {
    np.exceptions.AxisError: "AXIS",
    np.linalg.LinAlgError: "LIN_ALG",
    OverflowError: "OVERFLOW",
    IndexError: "INDEX",
    TypeError: "TYPE",
    ValueError: "VALUE",
    NameError: "NAME",
    AttributeError: "NAME",
    SyntaxError: "SYNTAX",
}


class ProgramError(Exception):
    def __init__(self, error):
        super().__init__(error.message)
        self.code, self.statement = error.code, error.statement
        self.line, self.column = error.line, error.column
        self.kind = pb.ErrorKind.Name(error.kind).removeprefix("ERROR_KIND_")


def dtype_to_proto(dtype):
    return pb.Dtype.Value(f"DTYPE_{dtype.name.upper()}")


def array_of(data, dtype, shape):
    name = pb.Dtype.Name(dtype).removeprefix("DTYPE_").lower()
    return np.frombuffer(data, name).reshape(shape).copy()


def scalar_of(value):
    if isinstance(value, complex):
        return pb.Scalar(complex_value=pb.ComplexNumber(real=value.real, imag=value.imag))
    if isinstance(value, float):
        return pb.Scalar(float_value=value)
    if isinstance(value, bool):
        return pb.Scalar(bool_value=value)
    return pb.Scalar(big_int_value=str(value))


def with_numpy(text, **operands):
    """The value of the last statement. Array operands are copied first."""
    names = {name: getattr(np, name) for name in np.__all__ if not name.startswith("_")}
    names |= {"np": np}
    names |= {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in operands.items()}
    *statements, last = ast.parse(text.strip()).body
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        exec(compile(ast.Module(statements, []), "text", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "text", "eval"), names)
    return tuple(map(np.asarray, value)) if isinstance(value, tuple) else np.asarray(value)


def assert_same(got, expected, rtol=0, atol=0, context=""):
    assert isinstance(got, tuple) == isinstance(expected, tuple), context
    pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
    for ours, theirs in pairs:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), context
        if (rtol or atol) and ours.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=context)
        else:
            np.testing.assert_array_equal(ours, theirs, context)


class ArraySession:
    def __init__(self, stub, fuse=True, **header):
        self._stub = stub
        self._requests = queue.SimpleQueue()
        self.call = stub.RunSession(iter(self._requests.get, None))
        self.opening = self.ask(header=pb.SessionHeader(no_fusion=not fuse, **header))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._requests.put(None)
        if not self.call.done():
            assert list(self.call) == []

    def cancel(self):
        self.call.cancel()
        self._requests.put(None)

    def send(self, statements="", operands=None, **fields):
        """Does not wait."""
        for name, value in (operands or {}).items():
            self._requests.put(self._binding(name, value))
        self._requests.put(pb.RunSessionRequest(statements=statements, **fields))

    def ask(self, statements="", operands=None, **fields):
        self.send(statements, operands, **fields)
        return next(self.call)

    def run(self, statements, /, **operands):
        """Waits for the statements to be accepted, though not for their work."""
        response = self.ask(statements, operands, acknowledge=True)
        if response.HasField("statement_error"):
            raise ProgramError(response.statement_error)

    def evaluate(self, text, /, **operands):
        response = self.ask("", operands, fetch=text, result_form=pb.RESULT_FORM_RAW_OR_NEW_BUFFER)
        if response.HasField("fetch_error"):
            raise ProgramError(response.fetch_error)
        results = tuple(map(self._read, response.results))
        return results if response.is_tuple else results[0]

    def explain(self, text, /, **operands):
        """The plan of what is pending and of these statements."""
        return list(self.ask(text, operands, explain=True).plan)

    def check(self, text, /, rtol=0, atol=0, **operands):
        """The daemon gives what NumPy gives, or fails as it does."""
        try:
            expected = with_numpy(text, **operands)
        except tuple(KINDS) as error:
            self._check_failure(text, operands, error)
        else:
            assert_same(self.evaluate(text, **operands), expected, rtol, atol, text)

    def _check_failure(self, text, operands, numpys):
        with pytest.raises(ProgramError) as ours:
            self.evaluate(text, **operands)
        kind = next(kind for type_, kind in KINDS.items() if isinstance(numpys, type_))
        assert ours.value.kind == kind, f"{text}: {ours.value}, but NumPy: {numpys!r}"

    def _binding(self, name, value):
        if not isinstance(value, np.ndarray | np.generic | list):
            return pb.RunSessionRequest(scalars={name: scalar_of(value)})
        array = np.asarray(value)
        dtype, data = dtype_to_proto(array.dtype), array.tobytes()
        if len(data) <= INLINE_BYTES:
            operand = pb.Operand(raw=data, dtype=dtype, shape=array.shape, zero_dim=not array.ndim)
            return pb.RunSessionRequest(arrays={name: operand})
        pieces = [pb.UploadRequest(create=pb.ArraySpec(dtype=dtype, shape=array.shape))]
        for start in range(0, len(data), INLINE_BYTES):
            pieces.append(pb.UploadRequest(data=data[start : start + INLINE_BYTES]))
        buffer = self._stub.Upload(iter(pieces)).buffer
        operand = pb.Operand(buffer_id=buffer.id)
        return pb.RunSessionRequest(arrays={name: operand}, free_buffer_ids=[buffer.id])

    def _read(self, result):
        if not result.buffer_id:
            return array_of(result.raw, result.dtype, () if result.zero_dim else result.shape or -1)
        whole = pb.BufferRange(buffer_id=result.buffer_id)
        pieces = list(self._stub.Download(pb.DownloadRequest(range=whole)))
        self._stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=result.buffer_id))
        spec = pieces[0].buffer.spec
        return array_of(b"".join(piece.data for piece in pieces), spec.dtype, spec.shape)
