"""The CLI reads what numpy.load reads, and writes what it reads back."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from harness import run

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def assert_round_trip(daemon, content):
    Path("in.npy").write_bytes(content)
    daemon.cli("download", daemon.cli("upload", "in.npy").stdout.strip(), "-o", "out.npy")
    want, got = np.load("in.npy"), np.load("out.npy")
    assert (got.dtype, got.shape) == (want.dtype.newbyteorder("<"), want.shape)
    assert got.tobytes() == want.astype(got.dtype).tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_either_order_and_endianness(daemon, dtype):
    values = np.random.default_rng(1).uniform(0, 100, (2, 2, 3, 5))
    values = values[0] + 1j * values[1] if dtype[0] == "c" else values[0].round()
    assert_round_trip(daemon, saved(values.astype("<" + dtype)))
    assert_round_trip(daemon, saved(values.astype(">" + dtype, order="F")))


FORMS = {
    "version 2": saved(np.arange(3.0), (2, 0)),
    "version 3": saved(np.arange(3.0), (3, 0)),
    "0-d": saved(np.array(2.5, ">f4")),
    "empty": saved(np.zeros((3, 0, 2), order="F")),
    "empty and wide": saved(np.zeros((0, 2**33), np.uint8)),
    "64 dimensions": saved(np.ones([1] * 64)),
    "trailing bytes": saved(np.arange(3)) + b"more",
    "other spelling": with_header('{"shape":(1,2,),"fortran_order":True,"descr":"=i2"}', b"abcd"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form(daemon, form):
    assert_round_trip(daemon, FORMS[form])


@pytest.mark.parametrize("kind", "biufc")
def test_every_name_that_numpy_has_for_a_dtype(daemon, kind):
    codes = [order + code for code in np.typecodes["All"] for order in ("", ">")]
    for descr in [*np.sctypeDict, *codes, "<d"]:
        if (dtype := np.dtype(descr)).kind == kind and dtype.char not in "gG":
            header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,)}}"
            assert_round_trip(daemon, with_header(header, np.array([0, 3]).astype(dtype).tobytes()))


def test_a_dimension_over_two_to_the_31(start, backend):
    if backend == "cpu":
        pytest.skip("it takes 2 GiB; the empty and wide form covers the header")
    array = np.lib.format.open_memmap("wide.npy", "w+", np.uint8, (2**31 + 5,))
    array[-3:] = [1, 2, 3]
    array.flush()
    daemon = start(backend=backend)
    buffer = json.loads(daemon.cli("upload", "wide.npy", "--json").stdout)
    assert buffer["shape"] == [2**31 + 5]
    daemon.cli("download", buffer["id"], "-o", "wide.npy")
    assert list(np.load("wide.npy", mmap_mode="r")[-4:]) == [0, 1, 2, 3]
    Path("wide.npy").unlink()


def npz():
    file = io.BytesIO()
    np.savez(file, x=np.ones(2))
    return file.getvalue()


BAD = {
    "takes 80 bytes, but only 79": saved(np.ones(10))[:-1],
    "truncated inside": saved(np.ones(10))[:40],
    "object dtype": saved(np.array([[1], [1, 2]], dtype=object)),
    "structured dtype": saved(np.zeros(2, [("x", "f4")])),
    '"<U1" is not supported': saved(np.array(["a"])),
    ".npz": npz(),
    "it is text": b"1,2,3\n",
    "it is empty": b"",
    "version is 4.0": b"\x93NUMPY\x04\x00" + bytes(20),
    "malformed": with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"),
    "overflows": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**62},)}}"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_by_name(cause):
    Path("bad.npy").write_bytes(BAD[cause])
    error = run("gpuferry", "--server", "unix:none", "upload", "bad.npy", status=1).stderr
    assert '"bad.npy"' in error
    assert cause in error
