"""A stand-in for a daemon that gives readings and speeds from a file, changed as a test says."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import json_format

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc

RECORDED = Path(__file__).with_name("h200_readings.json")
LINK = {"generation": 5, "width": 16, "max_generation": 5, "max_width": 16}


class Replay(gpuferry_pb2_grpc.GpuFerryServicer):
    """`switch` is a set that the daemons behind one PCIe switch share."""

    def __init__(
        self, gbps=50, device="H100", link=(), replays=0, switch=None, absent=(), **readings
    ):
        self.readings = json_format.Parse(RECORDED.read_text(), pb.GpuReadings())
        self.readings.MergeFrom(pb.GpuReadings(**readings))
        for field in absent:
            self.readings.ClearField(field)
        self.gbps, self.device, self.link = gbps, device, LINK | dict(link)
        self._replays, self._switch = replays, set() if switch is None else switch
        self.server = grpc.server(ThreadPoolExecutor(4))
        gpuferry_pb2_grpc.add_GpuFerryServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def GetServerInfo(self, request, _):
        return pb.GetServerInfoResponse(
            version="9.9",
            backend="cuda",
            instance_id=self.address,
            device={"name": self.device, "link": self.link},
            limits={"streams": 8, "buffer_ttl_ms": 6e5},
            readings=self.readings if request.with_readings else None,
        )

    def MeasureTransfers(self, request, context):
        self._switch.add(self)
        context.add_callback(lambda: self._switch.discard(self))
        if self._replays:
            self.readings.pcie_replays += self._replays
        for size in request.sizes_bytes:
            time.sleep(0.01)
            gbps = self.gbps / max(len(self._switch), 1)
            results = [
                {
                    "direction": direction,
                    "host_memory": memory,
                    "gbps": gbps,
                    "verified": True,
                    "time": {"count": 1, "median_ms": size / gbps / 1e6},
                }
                for direction, memory in itertools.product(request.directions, request.host_memory)
            ]
            yield pb.MeasureTransfersResponse(
                backend="cuda", size_bytes=size, link=self.link, results=results
            )
        self._switch.discard(self)
