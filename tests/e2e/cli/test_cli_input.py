"""What people type and name: numbers, lists, files and folders."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

WIDE = np.arange(60) / 4 - 3
COMPLEX = np.array([1 + 2j, 30.5 - 4.25j, -1j]), np.array([[1e-9 - 1e9j], [np.inf + 2j]])
CUBE = np.arange(12.0).reshape(2, 3, 2)


def result(daemon, *args):
    found = json.loads(daemon.cli("--json", *args).stdout)
    values = [complex(*map(float, x)) if isinstance(x, list) else x for x in found["values"]]
    return np.array(values, found["dtype"]).reshape(found["shape"])


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


LISTS = [
    *[(show(array), array) for show in (str, repr) for array in (WIDE, CUBE, WIDE > 0)],
    *[(repr(array), array) for array in (np.float32([0.1, 2]), np.uint64([2**64 - 1, 0]))],
    (repr(list(np.int8([1, -2]))), np.int8([1, -2])),
    (repr(list(np.array([True, False]))), [True, False]),
    (str(np.array([1e-9, -1e9])), [1e-9, -1e9]),
    (str(np.ones((2, 1))), np.ones((2, 1))),
    *[
        (text, [1.0, -2, 3])
        for text in [
            "1\n-2\n3",
            "\ufeff1\r\n-2\r\n\r\n3\r\n",
            " 1  -2\t3 ",
            "1;-2;3",
            "1, -2,\n3,",
            "{1, -2, +3}",
            "(1,\u00a0\u22122, 3)",
            "['1', '-2', \"3\"]",
            "np.array([1., -2, 3])",
            "1,\n-2,\n3,",
            "tensor([ 1., -2.,  3.], device='cuda:0')",
            "0x1,-0b10,0o3",
        ]
    ],
    *[
        (text, [[1.0, 2], [3, 4]])
        for text in ["1, 2\n3, 4\n", "1 2\n3 4", "1.,2\n3,4\n,\n", "[1 2; 3 4]"]
    ],
    *[
        (text, np.int64([1, -2]))
        for text in ["array([ 1, -2])", "np.array([1,-2])", "tensor([1,-2])"]
    ],
    *[(repr(np.array(x)), np.array(x)) for x in (100, 0.1, True, [[2**53 + 1], [0]])],
    *[(f"1.5,2.25,{end}4,-5,{end}", [[1.5, 2.25], [4, -5]]) for end in ("\n", "\r\n", " \n")],
    ("100,200,\n300,400,", [[100.0, 200], [300, 400]]),
    ("1,2,\n3,4", [1.0, 2, 3, 4]),
    ("[1,2,\n3,4,\n]", [1.0, 2, 3, 4]),
    ("1,234", [1.0, 234]),
    ("1.234\n2.345", [1.234, 2.345]),
    ("1, 234.5\n2, 345.5", [[1, 234.5], [2, 345.5]]),
    ("0,100.5\n1,200.5", [[0, 100.5], [1, 200.5]]),
    ("1_000,2_000.5", [1000, 2000.5]),
    *[(show(array), array) for show in (str, repr) for array in COMPLEX],
    (repr(list(COMPLEX[0])), COMPLEX[0]),
    (repr(COMPLEX[0].astype("c8")), COMPLEX[0].astype("c8")),
    ("(1.5+1j), 2j\n1 + 2j, -inf - 1e-3j", [[1.5 + 1j, 2j], [1 + 2j, complex(-np.inf, -1e-3)]]),
    ("1j -2j 3", [1j, -2j, 3]),
    ("(1+2j)", 1 + 2j),
    (repr(np.array([1, 2], ">i4")), np.int32([1, 2])),
    ("# a b\n1 2\n3 4\n# end", [[1.0, 2], [3, 4]]),
    ("\t1\t2\t\n\t3\t4", [[1.0, 2], [3, 4]]),
    ("098\n099\n100", [98.0, 99, 100]),
]


@pytest.mark.parametrize(("text", "want"), LISTS, ids=range(len(LISTS)))
def test_a_list_as_it_was_printed(daemon, text, want):
    assert_same(result(daemon, "eval", "x", f"x={text}"), np.asarray(want))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (str(np.arange(2000)), "not printed"),
        (repr(np.arange(2000)), "not printed"),
        ("0,5\n1,5", "decimal commas"),
        ("0,5;1,5", "decimal commas"),
        ("0,5 1,5", "both commas and spaces"),
        ("1,000,000", "thousands"),
        ("1,000.5", "thousands"),
        ("1 000", "thousands"),
        ("1,234.50\n2,345.75", "thousands"),
        ("1.234,50\n2.345,75", "thousands"),
        ("-1,234,567;12.5", "thousands"),
        *[(f"1{space}234", "thin space") for space in "\u00a0\u2007\u2009\u202f"],
        ("[[1, 2], [3]]", "unequal length"),
        ("1,,2", '"" is not a number'),
        ("1\nn/a", '"n/a" is not a number'),
        ("[1, 2", "not a number"),
        ("1__0", "not a number"),
        ("[np.int8(1), np.float32(2)]", "second dtype"),
        (5000 * "[" + 5000 * "]", "too deeply"),
        *[(text, "empty cell") for text in ("1\t\t3", "1\t \t3\n4\t5\t", "\t2\t3\n4\t5\t")],
        *[(text, "not a number") for text in ("1,j", "1,1+j", "1,1j+2", "1,1+2+3j", "1,2jj")],
        *[(text, "not a number") for text in ("1\n#N/A\n3", "1\t2\n#DIV/0!\t4\n5\t6")],
        ("[0 -1j 1j]", "may belong to the number before"),
        ("tensor([0.1], dtype=torch.float)", "unknown dtype"),
    ],
    ids=range(34),
)
def test_a_list_is_never_guessed_at(daemon, text, cause):
    assert cause in daemon.cli("eval", "sum(x)", f"x={text}", status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        2**63,
        -(2**63) - 1,
        10**30,
        "2**64",
        "-2**63",
        "10**-5",
        hex(2**70),
        "-0X10",
        "0b1_1",
        "1_000",
        "1_0.5",
        "2j",
        "1 - 2.5e-3j",
    ],
)
def test_a_scalar_is_what_python_reads(daemon, text):
    got = result(daemon, "eval", "x * k", "x=1,2", f"k={text}")
    assert_same(got, np.array([1.0, 2]) * eval(str(text)))


def test_integer_scalars_stay_integers_and_numpy_scalars_keep_their_dtype(daemon):
    x = ["x=200,7", "--dtype", "uint8"]
    assert daemon.cli("eval", "x & k", "k=0x0F", *x).stdout == "8, 7\n"
    np.save("x.npy", np.uint8([200]))
    assert_same(result(daemon, "eval", "x + k", "x=x.npy", "k=np.int64(100)"), np.int64([300]))


@pytest.mark.parametrize("dtype", [[], ["--dtype", "uint8"]])
def test_a_pasted_0_d_array_is_no_weak_scalar(daemon, dtype):
    np.save("x.npy", x := np.uint8([200]))
    for text in ("array(100)", "np.array(100)", "np.int64(100)"):
        assert_same(
            result(daemon, "eval", "x + k", "x=x.npy", f"k={text}", *dtype), x + np.array(100)
        )


def test_a_pasted_array_has_numpys_dtype_unless_another_is_chosen(daemon):
    x = np.float32([1])
    got = result(daemon, "eval", "x * k", f"x={x!r}", "k=array(0.1)")
    assert_same(got, x * np.array(0.1))
    assert_same(result(daemon, "eval", "x", "x=array([1])", "--dtype", "float32"), x)
    assert_same(result(daemon, "fma", "array([1])", repr(x), 0), x)


def test_an_integer_is_not_rounded_unasked(daemon):
    odd = 2**53 + 1
    for text in (f"{odd} 1", f"[[-{odd}]]", f"array([{odd}, 0.5])", f"{odd:_},1"):
        for args in (["eval", "x", f"x={text}"], ["fma", text, 1, 0]):
            assert "would be rounded in float64" in daemon.cli(*args, status=1).stderr
            assert abs(result(daemon, *args, "--dtype", "float64").flat[0]) == 2**53
    done = daemon.cli("fma", f"array([{2**24 + 1}])", repr(np.float32([1])), 0, status=1)
    assert "would be rounded in float32" in done.stderr
    for text in (f"{odd},0", f"[{odd}, 0]", f"{2**53} -0", f"array([{odd}, 0], dtype=float64)"):
        assert_same(result(daemon, "eval", "x", f"x={text}"), np.float64([2**53, 0]))


def test_a_list_that_may_be_one_number_gets_a_note(daemon):
    for text in "1,234.50", "12,345", "-1,234,567.89", "1.234,50":
        for args in ["eval", "x", f"x={text}"], ["fma", "--", text, 1, 0]:
            assert "is read as a list of" in daemon.cli(*args).stderr
    for text in "1,2", "100,200,300", "[1,234.5]", "1.5,2.5", "1.234":
        assert daemon.cli("eval", "x", f"x={text}").stderr == ""


def test_dtype_is_for_the_operands_that_have_none(daemon):
    np.save("x.npy", x := np.array([1.5, 2.5, 3.5]))
    (raw := np.float32([1, 2, 3])).tofile("raw.bin")
    for program, operands, dtype, want in [
        ("x + y", ["x=x.npy", "y=raw.bin"], "float32", x + raw),
        ("x[i]", ["x=x.npy", "i=0,2"], "int64", x[[0, 2]]),
        ("x[i]", ["x=raw.bin", "i=array([0, 2], dtype=int8)"], "float32", raw[[0, 2]]),
    ]:
        assert_same(result(daemon, "eval", program, *operands, "--dtype", dtype), want)
    done = daemon.cli("eval", "x * k", "x=x.npy", "k=2", "--dtype", "float32", status=1)
    assert "nothing is converted" in done.stderr
    piped = {"input": Path("x.npy").read_bytes(), "text": False, "status": 1}
    assert b"nothing is" in daemon.cli("eval", "x", "x=-", "--dtype", "float32", **piped).stderr
    done = daemon.cli(
        "eval", "sum(x * w)", "w=x.npy", "--dtype", "float32", "--each", "x", "raw.bin"
    )
    assert float(done.stdout.split()[0]) == (raw * x).sum()


def test_a_0_d_operand_of_fma_keeps_its_dtype(daemon):
    for x in np.float32([1.5, 3]), np.float64([1.5, 3]):
        np.save("x.npy", x)
        for k in np.float64(0.1), np.float32(0.1), np.int64(3), np.int8(3):
            np.save("k.npy", k)
            for text in repr(k), "k.npy":
                assert_same(result(daemon, "fma", "x.npy", text, 0), x * k)
    assert_same(result(daemon, "fma", "[0.1]", "np.float32(1)", 0), np.array([0.1]))
    assert_same(result(daemon, "fma", repr(np.float32([0])), "np.int64(1)", 0.1), np.array([0.1]))
    np.save("k.npy", np.float32(0.5))
    assert_same(result(daemon, "fma", "k.npy", "[2]", "3,"), np.float32(4))
    np.save("k.npy", 3)
    assert "not int64" in daemon.cli("fma", "k.npy", 2.5, 3, status=1).stderr


def test_each_takes_files_of_several_dtypes(daemon):
    os.mkdir("in")
    for name, dtype in zip("abcd", ["f8", "f8", "u1", "f8"], strict=True):
        np.save(f"in/{name}", np.array([1, 200], dtype))
    daemon.cli("eval", "x + x", "--each", "x", "in", "-o", "out")
    for name in os.listdir("in"):
        assert_same(np.load(f"out/{name}"), 2 * np.load(f"in/{name}"))


def test_a_file_whose_name_python_reads_as_a_number(daemon):
    np.float64([3, 4]).tofile("2024_01")
    assert daemon.cli("eval", "sum(x)", "x=2024_01", "--dtype", "float64").stdout == "7\n"


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_every_integer_dtype_is_exact(daemon, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = [f"x={low},{high},2.", "--dtype", dtype]
    assert daemon.cli("eval", "x", *x).stdout == f"{low}, {high}, 2\n"
    assert daemon.cli("eval", "max(x)", *x).stdout == f"{high}\n"
    assert result(daemon, "eval", "x == k", f"k={high}", *x).tolist() == [False, True, False]
    assert_same(result(daemon, "eval", "x", *x), np.array([low, high, 2], dtype))
    for bad in (low - 1, high + 1, 0.5):
        done = daemon.cli("eval", "x", f"x=[{bad}]", "--dtype", dtype, status=1)
        assert f"is no {dtype}" in done.stderr


def test_names_need_not_be_ascii(daemon):
    assert daemon.cli("eval", "λ * größe", "λ=2", "größe=1,2").stdout == "2, 4\n"
    lines = daemon.cli("eval", "λ + sqr(λ)", "λ=1,2", status=1).stderr.splitlines()
    assert lines[1:] == ["  λ + sqr(λ)", "      ^"]


def test_0_d_arrays_and_lone_numbers_broadcast(daemon):
    x = np.float32([[1, 2], [3, 6]])
    np.save("x.npy", x)
    daemon.cli("eval", "mean(x)", "x=x.npy", "-o", "m.npy")
    kept = "@" + daemon.cli("eval", "mean(x)", "x=x.npy", "--keep").stdout.strip()
    for m in ("m.npy", kept):
        assert_same(result(daemon, "eval", "x - m", f"m={m}", "x=x.npy"), x - 3)
        assert_same(result(daemon, "fma", m, "x.npy", 1), 3 * x + 1)
        done = daemon.cli("eval", "max(x - m)", f"m={m}", "--each", "x", "x.npy")
        assert done.stdout == "3\tx.npy\n"
    assert_same(result(daemon, "fma", "-inf", 2, "1 2"), np.full(2, -np.inf))
    assert_same(result(daemon, "fma", "[[11]]", 2, 1), np.array([[23.0]]))
    assert_same(result(daemon, "fma", 2, repr(x), 1), 2 * x + 1)
    assert_same(result(daemon, "fma", "m.npy", 2, 1), np.array(7, np.float32))
    assert_same(result(daemon, "fma", 3, 2, 1), np.array([7.0]))


@pytest.mark.parametrize(
    "name", ["a.csv", "A.TXT", "a.Json", "a.npz", "a.parquet", "a.npy.gz", "a.h5", "a.csv.bak"]
)
def test_a_name_of_another_format_is_never_raw(daemon, name):
    Path(name).write_text("1.5,2.5,3.5,4.5\n")
    for args in (
        ["upload", name],
        ["fma", name, 1, 1],
        ["eval", "sum(x)", f"x={name}"],
        ["eval", "sum(x)", "--each", "x", name],
    ):
        error = daemon.cli(*args, "--dtype", "float64", status=1).stderr
        assert (name in error, "numpy.save" in error) == (True, True)
    buffer = daemon.cli("upload", name, "--raw", "--dtype", "float64").stdout.strip()
    os.remove(name)
    for args in (["download", buffer], ["fma", 1, 2, 3], ["eval", "sum(x)", "x=1,2"]):
        assert "name it .npy" in daemon.cli(*args, "-o", name, status=1).stderr
    assert os.listdir() == []
    daemon.cli("download", buffer, "-o", name, "--format", "raw")
    assert Path(name).read_text() == "1.5,2.5,3.5,4.5\n"


def test_numbers_as_text_are_not_raw_under_any_name(daemon):
    text, total = "1\n2\n3\n4\n", ["eval", "sum(x)", "--dtype", "int64"]
    for name in ("a.dat", "a.bin"):
        Path(name).write_text(text)
    for name in ("-", "a.dat"):
        assert "it is text" in daemon.cli(*total, f"x={name}", input=text, status=1).stderr
    assert "it is text" in daemon.cli("eval", "x", "x=a.dat", "--dtype", "bool", status=1).stderr
    assert int(daemon.cli(*total, "x=a.bin").stdout) == np.fromfile("a.bin", np.int64)[0]


def saved(save, *arrays, **options):
    save(file := io.BytesIO(), *arrays, **options)
    return file.getvalue()


NOT_RAW = [
    *[
        (content, "it is text")
        for content in [
            saved(np.savetxt, np.arange(8.0), header="value", footer="end"),
            b"val\n1.5\n2.5\n3.5\n",
            b"value\n5\n",
            b"a,b\n1,2.5",
            b"nan\ninf\n",
            saved(np.savetxt, np.arange(8) + 1j),
            saved(np.savetxt, CUBE[0], delimiter="|"),
            b"1.5D+00 2.5D+00\n",
            b"True\nFalse\n",
            b'{"x":[1.5,2.5]}',
            b'"day","mm"\r\n"2024-01-01","1.5"\r\n',
            b"pixel," * 2000 + b"\n1,2\n",
            *[
                "\ufeff\u6e05 \u00b0C\r\n1.5\r\n2.5\r\n".encode(f"utf-{form}")
                for form in ("8", "16-le", "16-be", "32-le", "32-be")
            ],
            "1,2".encode("utf-16"),
        ]
    ],
    *[(saved(save, WIDE), "archive") for save in (np.savez, np.savez_compressed)],
    (saved(np.savez), "archive"),
]


@pytest.mark.parametrize(("content", "cause"), NOT_RAW, ids=range(len(NOT_RAW)))
def test_text_and_archives_are_raw_only_on_request(daemon, content, cause):
    Path("a").write_bytes(content)
    for name in ("a", "-"):
        args = ["eval", "sum(x)", f"x={name}", "--dtype", "int16"]
        assert cause.encode() in daemon.cli(*args, input=content, text=False, status=1).stderr
    raw = np.frombuffer(content[: len(content) // 2 * 2], np.int16)
    for name, force in (("a", ["--raw"]), ("a.raw", [])):
        raw.tofile(name)
        assert_same(result(daemon, "eval", "x", f"x={name}", "--dtype", "int16", *force), raw)


def test_raw_holds_for_fma_and_each(daemon):
    Path("a").write_text("val\n1.5\n")
    x, flags = np.fromfile("a"), ["--dtype", "float64"]
    assert "--raw" in daemon.cli("fma", "a", 1, 0, *flags, status=1).stderr
    assert_same(result(daemon, "fma", "a", 1, 0, *flags, "--raw"), x)
    done = daemon.cli("eval", "sum(x)", *flags, "--raw", "--each", "x", "a")
    assert float(done.stdout.split()[0]) == x[0]


@pytest.mark.parametrize(
    ("content", "dtype"),
    [
        (b"1\n2\n", "uint8"),
        (b"ABCDEFG\n", "int64"),
        (b"\xff\xfe1\0\n\0\1\0", "int16"),
        (b'"5\n5', "float16"),
        (b"PK\3\4\0\0\0\0", "int32"),
        (np.full(100, 0.01, np.float32).tobytes(), "float32"),
    ],
    ids=range(6),
)
def test_raw_data_may_resemble_text_or_an_archive(daemon, content, dtype):
    Path("a").write_bytes(content)
    assert_same(result(daemon, "eval", "x", "x=a", "--dtype", dtype), np.frombuffer(content, dtype))


@pytest.mark.parametrize("name", ["a", "csv", "a.dat", "a.f32", "a.001", "a.csv.bin", "b.csv/a"])
def test_other_names_are_raw(daemon, name):
    os.mkdir("b.csv")
    daemon.cli("fma", 1, 2, 3, "-o", name)
    assert daemon.cli("eval", "x", f"x={name}", "--dtype", "float64").stdout == "5\n"


@pytest.mark.parametrize("dtype", [[], ["--dtype", "float64"]])
def test_each_skips_what_is_no_array_with_a_note(daemon, dtype):
    others = ["a/README.txt", "a/LICENSE", "b/meta.JSON", *([] if dtype else ["b/notes"])]
    for folder in "ab":
        os.mkdir(folder)
        np.save(f"{folder}/p.npy", [1.0, 2.0])
    for name in others:
        Path(name).write_text("8 bytes\n")
    done = daemon.cli("eval", "x + y", "--each", "x", "a", "--each", "y", "b", "-o", "out", *dtype)
    assert (os.listdir("out"), list(np.load("out/p.npy"))) == (["p.npy"], [2, 4])
    assert all(f'skipped "{name}"' in done.stderr for name in others)
    os.remove("a/p.npy")
    assert "no files" in daemon.cli("eval", "sum(x)", "--each", "x", "a", *dtype, status=1).stderr
