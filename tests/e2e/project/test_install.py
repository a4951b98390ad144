"""Uses gpuferry from outside the checkout: installed, from the tarball, and built on Debian."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
from harness import BIN, ROOT
from system import SYSTEM, need_debian_packages, output_of

pytestmark = pytest.mark.packaging

SHARED_FILES = [
    "include/gpuferry/v1/gpuferry.proto",
    "share/bash-completion/completions/gpuferry",
    "share/doc/gpuferry/LICENSE",
    "share/fish/vendor_completions.d/gpuferry.fish",
    "share/zsh/site-functions/_gpuferry",
]
GLIBC = r"(ld-linux-x86-64|libc|libdl|libm|libpthread|libresolv|librt)[.-].*"


def install_and_move(build, env):
    output_of("cmake", "--install", build, "--prefix", Path("first").resolve(), env=env)
    tree = Path("first").rename("moved tree").resolve()
    for file in tree.rglob("*.cmake"):
        assert str(ROOT) not in file.read_text()
    return tree


def check_outside_project(tree, daemon, env):
    shutil.copytree(ROOT / "client/examples/cmake", "project")
    output_of("cmake", "-S", "project", "-B", "out", "-GNinja", f"-Dgpuferry_ROOT={tree}", env=env)
    output_of("cmake", "--build", "out", env=env)
    for flags, transport in [([], "ring"), (["--grpc"], "grpc")]:
        printed = output_of("out/example", *flags, env={"GPUFERRY_SERVER": daemon.address})
        assert printed.splitlines() == [
            "3 values over grpc add up to 9",
            f"4000000 values over {transport} add up to {4_000_000**2}",
        ]


def check_cli(tree, daemon):
    def cli(*args):
        command = [tree / "bin/gpuferry", "--server", daemon.address, *args]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env={})
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert cli("fma", "1,2,3", "4,5,6", "7,8,9") == "11, 18, 27\n"
    x = np.random.default_rng(1).integers(1000, size=10_000_000).astype(np.float32)
    np.save("x.npy", x)
    for transport in ["--transport=grpc", "--transport=shared"]:
        buffer = cli(transport, "upload", "x.npy").strip()
        cli(transport, "fma", f"@{buffer}", "x.npy", "x.npy", "-o", "streamed.npy")
        cli(transport, "eval", "x * x + x", f"x=@{buffer}", "-o", f"@{buffer}")
        cli(transport, "download", buffer, "-o", "resident.npy")
        cli("free", buffer)
        for result in ["streamed.npy", "resident.npy"]:
            np.testing.assert_array_equal(np.load(result), x * x + x)
    daemon.assert_idle()


@pytest.fixture
def start_from(start, monkeypatch):
    """Starts a tree's own daemon with an empty environment."""

    def start_daemon(tree):
        with monkeypatch.context() as patch:
            patch.setattr(harness, "BIN", tree / "bin")
            for name in list(os.environ):
                patch.delenv(name)
            return start()

    return start_daemon


def test_an_installed_tree_works_after_a_move(start_from):
    tree = install_and_move(BIN.parent, os.environ)
    assert all((tree / file).stat().st_size for file in SHARED_FILES)
    for program in ["gpuferry", "gpuferryd"]:
        rpath = output_of("patchelf", "--print-rpath", tree / "bin" / program)
        assert "$ORIGIN/../lib" in rpath
        assert str(BIN.parent) not in rpath
    daemon = start_from(tree)
    check_cli(tree, daemon)
    check_outside_project(tree, daemon, os.environ)
    # The build finds every header of the checkout, and a user only those that are installed.
    includes = [f"-I{tree}/include", f"-I{os.environ['CMAKE_PREFIX_PATH']}/include"]
    program = ROOT / "tests/compat/released_api.cc"
    output_of(os.environ["CXX"], "-std=c++20", "-fsyntax-only", *includes, program)


def check_nvrtc(tree):
    """The CPU backend never compiles, which is when NVRTC opens its second library."""
    script = """if True:
        import ctypes, sys
        nvrtc, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
        source = b"__global__ void f() {}"
        assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, None, 0, None, None) == 0
        assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
    """
    [nvrtc] = tree.glob("lib/libnvrtc.so*")
    output_of(
        sys.executable, "-c", script, nvrtc, env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "ld"}
    )
    [log] = Path().glob("ld.*")
    assert f"calling init: {tree}/lib/libnvrtc-builtins" in log.read_text()


def multiply_matrices(tree, daemon):
    program = "sum(ones((100, 100)) @ ones((100, 100)))"
    command = [tree / "bin/gpuferry", "--server", daemon.address, "eval", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env={})


def test_the_slim_tarball_needs_only_glibc(start_from):
    output_of("tar", "-xf", output_of(ROOT / "scripts/package", "--slim").strip())
    [tree] = Path().glob("gpuferry-*-slim-*")
    tree = tree.rename("any place").resolve()
    assert all((tree / file).stat().st_size for file in SHARED_FILES)
    assert not [file for file in tree.glob("lib/*") if re.fullmatch(GLIBC, file.name)]
    for package in ["cli11", "cuda-nvrtc", "libgrpc", "libstdcxx", "openssl"]:
        assert list((tree / "share/doc/gpuferry/third-party" / package).iterdir())

    for program in tree.glob("bin/*"):
        for name, path in re.findall(r"(\S+) => (.*)", output_of("ldd", program)):
            assert path.startswith(str(tree)) or re.fullmatch(GLIBC, name), path
    assert not [file for file in tree.glob("lib/*") if re.match("lib(cu|openblas)", file.name)]
    daemon = start_from(tree)
    product = multiply_matrices(tree, daemon)
    if "libopenblas.so.0" in output_of("/sbin/ldconfig", "--print-cache"):
        assert float(product.stdout) == 100**3
    else:
        assert product.returncode != 0
        assert "libopenblas.so.0" in product.stderr
    check_cli(tree, daemon)
    check_nvrtc(tree)


def test_packaging_into_a_folder(start_from):
    assert output_of(ROOT / "scripts/package", "tree") == f"{Path('tree').resolve()}\n"
    version = output_of(BIN / "gpuferry", "--version")
    assert output_of("tree/bin/gpuferry", "--version", env={}) == version
    again = subprocess.run([ROOT / "scripts/package", "tree"], capture_output=True, text=True)
    assert (again.returncode, "not an empty folder" in again.stderr) == (1, True)

    tree = Path("tree").resolve()
    assert float(multiply_matrices(tree, start_from(tree)).stdout) == 100**3
    for library in ["libcublas.so.13", "libcufft.so.12", "libcusolver.so.12", "libopenblas.so.0"]:
        assert list((tree / "share/doc/gpuferry/third-party" / library.split(".")[0]).iterdir())
        for name, path in re.findall(r"(\S+) => (.*)", output_of("ldd", tree / "lib" / library)):
            assert path.startswith(str(tree)) or re.fullmatch(GLIBC, name), path
    shutil.rmtree(tree / "lib")  # over a gigabyte


def test_the_library_alone_needs_neither_cuda_nor_the_clis_libraries():
    absent = ["CLI11", "CUDAToolkit", "nlohmann_json"]
    flags = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in absent]
    flags += ["-DGPUFERRY_BUILD_SERVER=OFF", "-DGPUFERRY_BUILD_CLI=OFF"]
    output_of("cmake", "-S", ROOT, "-B", "out", "-GNinja", *flags)
    assert "libgpuferry_client.a" in output_of("ninja", "-C", "out", "-n")


def test_a_client_built_with_debians_libraries(start):
    need_debian_packages(
        "g++ cmake ninja-build libgrpc++-dev libprotobuf-dev libabsl-dev protobuf-compiler "
        "protobuf-compiler-grpc libcli11-dev nlohmann-json3-dev"
    )
    # Unoptimized, cached and kept between runs, to save time.
    build = ROOT / "build/debian"
    env = SYSTEM | {name: value for name, value in os.environ.items() if name.startswith("CCACHE_")}
    flags = ["-DGPUFERRY_BUILD_SERVER=OFF", "-DCMAKE_BUILD_TYPE=None", "-DGPUFERRY_PRECOMPILE=ON"]
    flags.append(f"-DCCACHE={shutil.which('ccache') or 'OFF'}")
    output_of("cmake", "-S", ROOT, "-B", build, "-GNinja", *flags, env=env)
    output_of("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)), env=env)

    tree = install_and_move(build, env)
    assert re.search(r"libgrpc\+\+\S* => (/usr)?/lib/", output_of("ldd", tree / "bin/gpuferry"))
    daemon = start()
    check_cli(tree, daemon)
    check_outside_project(tree, daemon, env)
