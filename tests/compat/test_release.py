"""What was written against the release still works. docs/compatibility.md explains the checks."""

import os
import re
import shutil
from pathlib import Path

import exception_list
import pytest
from harness import Daemon
from release import ROOT, NoHistoryError, source_tree
from released_tests import BIN, HERE, RELEASED_PACKAGE, TODAYS_PACKAGE, Mixture
from system import need_programs, output_of

PROGRAM = HERE / "released_api.cc"


@pytest.fixture(scope="module")
def release():
    try:
        return source_tree()
    except NoHistoryError as error:
        pytest.skip(str(error))


def test_the_protocol_has_only_grown(release):
    need_programs("buf")
    output_of("buf", "breaking", "--against", release, cwd=ROOT)


@pytest.mark.parametrize("file", RELEASED_PACKAGE.files)
def test_with_the_released_package(release, tmp_path, file):
    RELEASED_PACKAGE.run(file, release, tmp_path)


@pytest.mark.parametrize("file", TODAYS_PACKAGE.files)
def test_with_todays_package(release, tmp_path, file):
    TODAYS_PACKAGE.run(file, release, tmp_path)


def test_the_cpp_program_runs():
    daemon = Daemon("--pinned-pool", "32MiB")
    try:
        output_of(BIN / "released_api", daemon.address)
        daemon.assert_idle()
    finally:
        daemon.stop()


def test_the_cpp_program_names_every_released_function(release):
    shared = re.search(
        r"install\(FILES(.*?)\$", (release / "proto/CMakeLists.txt").read_text(), re.S
    )
    headers = [release / "proto" / name for name in shared[1].split()]
    headers += release.glob("client/cpp/include/gpuferry/*.h")
    code = re.sub(r"//.*", "", "".join(header.read_text() for header in headers))
    functions = set(re.findall(r"[\w>&*] (\w*[^\W_])\(", code))
    functions -= {"ArrayRef", "Client"}  # constructors: Input and Output, and a private one
    assert len(functions) > 50
    assert functions - set(re.findall(r"(\w+)(?:<.*?>)?\(", PROGRAM.read_text())) == set()


def test_the_cpp_program_is_one_that_the_release_compiles(release, tmp_path):
    """Otherwise a break could be hidden by changing the program too."""
    compiler = os.environ.get("CXX", "c++")
    need_programs(compiler, "protoc")
    output_of(
        "protoc", "-I", release / "proto", "--cpp_out", tmp_path, "gpuferry/v1/gpuferry.proto"
    )
    shutil.copy(release / "proto/gpuferry/version.h.in", tmp_path / "gpuferry/version.h")
    libraries = Path(shutil.which("protoc")).parents[1] / "include"
    if not (libraries / "absl").exists():
        pytest.skip("needs Abseil's headers beside protoc")
    folders = [release / "client/cpp/include", release / "proto", tmp_path, libraries]
    output_of(compiler, "-std=c++20", "-fsyntax-only", *(f"-I{f}" for f in folders), PROGRAM)


def test_every_exception_is_in_a_file_that_is_run():
    for entry in exception_list.read(HERE / "exceptions.txt"):
        assert any(
            entry.file in mixture.files and entry.parts <= mixture.todays_parts
            for mixture in [RELEASED_PACKAGE, TODAYS_PACKAGE]
        ), entry


SAMPLE = """
import pytest
@pytest.mark.parametrize("n", [1, 2])
def test_it(n):
    assert n == 1
"""


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("test_a.py::test_it[2] | daemon | corrected", None),
        ("test_a.py::test_it[2] | daemon package | corrected", "1 failed"),
        ("test_a.py::test_it | daemon | corrected", "XPASS(strict)"),
        ("test_a.py::test_gone | daemon | corrected", "has no test"),
        ("test_a.py::test_it[2] | daemon", "is not TEST | PARTS | REASON"),
    ],
    ids=["right", "other parts", "passes", "gone", "no reason"],
)
def test_an_exception_must_be_exact(tmp_path, capsys, line, complaint):
    release, exceptions = tmp_path / "release", tmp_path / "list"
    (release / "tests/e2e").mkdir(parents=True)
    (release / "tests/e2e/test_a.py").write_text(SAMPLE)
    (release / "pyproject.toml").touch()
    exceptions.write_text(line)

    def run():
        mixture = Mixture(frozenset({"daemon"}), [])
        mixture.run("test_a.py", release, tmp_path / "run", exceptions=exceptions)

    if complaint:
        with pytest.raises(AssertionError):
            run()
    else:
        run()
    assert (complaint or "1 passed, 1 xfailed") in capsys.readouterr().out
