"""The daemon under the soak, and what it holds."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import gpuferry
from gpuferry.v1 import gpuferry_pb2 as pb
from soak.data import MIB

Sample = dict[str, float]


class Daemon:
    def __init__(self, program: Path, flags: list[str], folder: Path) -> None:
        self._log = folder / "daemon.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program, "--listen", "127.0.0.1:0", *flags], stderr=log
            )
        self._proc = Path("/proc", str(self.process.pid))
        while not (found := re.search(r"listening on (.*)\n", self.log())):
            if self.process.poll() is not None:
                raise SystemExit(self.log())
            time.sleep(0.01)
        self.address = found[1]
        self._client = gpuferry.Client(self.address, "grpc", timeout=120, connect_timeout=120)
        self._idle_links = self._links()

    def log(self) -> str:
        return self._log.read_text()

    def info(self) -> pb.GetServerInfoResponse:
        return self._client.info()

    def sample(self) -> Sample:
        info = self.info()
        rss = 1024 * int(re.findall(r"VmRSS:\s*(\d+)", (self._proc / "status").read_text())[0])
        buffers = info.usage.host_memory_bytes + (info.backend == "cpu") * info.usage.memory_bytes
        return {
            "RSS, MiB": rss / MIB,
            "RSS less buffers, MiB": (rss - buffers) / MIB,
            "descriptors": len(os.listdir(self._proc / "fd")),
            "threads": len(os.listdir(self._proc / "task")),
        }

    def leftovers(self) -> list[str]:
        """What it holds for clients. Empty when everything is back."""
        held = [f"{field.name}: {value}" for field, value in self.info().usage.ListFields()]
        if (extra := self._links() - self._idle_links) > 0:
            held.append(f"sockets and shared files: {extra}")
        if mapped := (self._proc / "maps").read_text().count("memfd:gpuferry"):
            held.append(f"shared mappings: {mapped}")
        return held

    def _links(self) -> int:
        # gRPC and CUDA open descriptors of other kinds on demand, and keep them.
        count = 0
        for fd in (self._proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += bool(re.match("socket:|/memfd:gpuferry", os.readlink(fd)))
        return count

    def stop(self) -> int:
        self._client.close()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        return self.process.wait()
