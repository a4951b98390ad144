import os
import re
import runpy
import sys

import pytest
from harness import ROOT, eventually
from system import SYSTEM, need_debian_packages, need_programs, output_of

EXAMPLES = ROOT / "client/examples"


def check_example(daemon, command, result):
    printed = output_of(
        "bash", "-ec", command, env={**os.environ, "GPUFERRY_SERVER": daemon.address}
    )
    computed, timing = printed.splitlines()
    assert computed == result
    assert float(re.fullmatch(r"1 MiB there and back \(cpu\): (.*) ms", timing)[1]) > 0
    daemon.assert_idle()


def test_grpcurl(start):
    need_programs("grpcurl", "jq")
    check_example(start(), EXAMPLES / "grpcurl.sh", "a * b + c = 11 18 27")


def test_stock_python_stubs(start, tmp_path):
    pytest.importorskip("grpc_tools")
    for name in ["proto", "client"]:
        (tmp_path / name).symlink_to(ROOT / name)
    instructions = runpy.run_path(EXAMPLES / "stock_stubs.py")["__doc__"].splitlines()[-2:]
    check_example(
        start(), "\n".join(instructions), "x * x + x = [0.0, 2.0, 6.0, 12.0] ... 999000.0"
    )


def test_dask_workers_each_use_their_own_daemon(start):
    pytest.importorskip("distributed")
    daemons = [start("--log-level", "debug") for _ in range(2)]
    command = [EXAMPLES / "dask_kmeans.py", "--points=30000", *(one.address for one in daemons)]
    env = os.environ | {"PYTHONPATH": str(ROOT / "client/python"), "GPUFERRY_SERVER": "unix:none"}
    printed = output_of(sys.executable, *command, env=env)
    assert "centres = [[0, 0], [10, 20], [20, 40]]\n" in printed
    for daemon in daemons:
        eventually(lambda log=daemon.log: "RunSession" in log())


@pytest.mark.packaging
def test_go(start, tmp_path):
    need_debian_packages(
        "golang-go golang-google-grpc-dev golang-google-protobuf-dev protobuf-compiler "
        "golang-github-golang-protobuf-1-5-dev protoc-gen-go protoc-gen-go-grpc"
    )
    env = {**SYSTEM, "GO111MODULE": "off", "GOPATH": f"{tmp_path}:/usr/share/gocode"}
    (tmp_path / "src").mkdir()
    outputs = ["--go_out=src", "--go-grpc_out=src"]
    output_of("protoc", "-I", ROOT / "proto", *outputs, "gpuferry/v1/gpuferry.proto", env=env)
    output_of("go", "build", "-o", "example", EXAMPLES / "go/main.go", env=env)
    check_example(start(), "./example", "x * x + x = [0 2 6 12] ... 999000")
    output_of("go", "build", "-o", "kmeans", EXAMPLES / "go/kmeans/main.go", env=env)
    env["GPUFERRY_SERVER"] = start().address
    assert output_of("./kmeans", env=env) == "centres = [0 0 10 20 20 40]\n"
