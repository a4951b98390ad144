"""The Python client on a link that pauses at the edges of frames."""

import re
import time

import numpy as np
import pytest
from harness import MIB
from relay import Relay

import gpuferry

# The end of a frame of the test's data, and the start of a message or of the call's end.
EDGE = re.compile(rb"[\x80-\xff]{8}(?=[\x03\x04]\0\0\0)")


class Stutter(Relay):
    """Pauses `shift` bytes after each edge, for longer than one of the client's reads waits."""

    def __init__(self, address, shift):
        self.shift, self.pauses = shift, 0
        super().__init__(address)

    def _eager(self, source):
        while block := source.recv(1 << 20):
            time.sleep(0.005)  # so that few blocks end at an edge
            start = 0
            for edge in EDGE.finditer(block):
                yield 0, block[start : (start := edge.end() + self.shift)]
                self.pauses += 1
                time.sleep(0.12)
            yield 0, block[start:]


@pytest.mark.parametrize("shift", [-1, 0, 1, 15, 16, 17])
def test_a_download_is_whole_wherever_the_link_pauses(daemon, shift):
    values = np.random.default_rng(1).integers(0x80, 0x100, 8 * MIB + 1000, np.uint8)
    with (
        Stutter(daemon.address, shift) as relay,
        gpuferry.Client(daemon.address, "direct") as near,
        gpuferry.Client(relay.address, "direct", connections=1) as far,
        near.transfer_to_device(values) as uploaded,
    ):
        assert np.array_equal(np.asarray(far.attach(uploaded.id)), values)
        assert relay.pauses > 0
