"""Which daemon a call goes to, and when it is tried again."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpuferry._memory.arrays import Array
from gpuferry._memory.buffers import Buffer, buffer_behind
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._routing.membership import Membership
from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry.errors import Code, DeadlineExceededError, UnavailableError, failure

Task = Callable[[DaemonConnection, CallContext], Any]

_MAX_PAUSE = 0.1
_chance = random.SystemRandom()  # Workers that seed `random` alike must still spread out.


class RoutingHints(NamedTuple):
    """The first that applies decides. With none, each daemon that is up has its turn."""

    buffers: Sequence[Buffer] = ()  # their daemon
    prefer: DaemonConnection | None = None  # this one, if it answers
    home: bool = False  # the one where new buffers go, so that they can be used together
    out: Array | None = None  # the one that shares this memory, while it is up


class Router:
    def __init__(self, members: Membership, retry_time: float, affinity: str | None) -> None:
        self._members, self._retry_time = members, retry_time
        self._affinity = affinity or str(_chance.getrandbits(64))
        self._turns = itertools.count(_chance.randrange(1 << 30))
        self._home: DaemonConnection | None = None
        self._lock = threading.Lock()

    def run(self, task: Task, hints: RoutingHints, context: CallContext) -> Any:
        """Does `task`, and again while that is safe and a daemon is missing."""
        tried: set[DaemonConnection | None] = set()
        while True:
            attempt, daemon = context.attempt(), None
            try:
                daemon = self._choose(hints, attempt)
                daemon.calls.add(attempt)
                attempt.report.address = daemon.name
                return task(daemon, attempt)
            except BaseException as error:
                for buffer in attempt.made:
                    buffer.drop()
                late = isinstance(error, DeadlineExceededError)
                if daemon and late and len(self._members.daemons) > 1:
                    daemon.probe(self._members.connect_timeout)  # It may be frozen or cut off.
                if not isinstance(error, UnavailableError):
                    raise
                if not tried or (daemon and daemon not in tried):
                    first_failure = time.monotonic()  # A silent one must not use the others' time.
                tried.add(daemon)
                if daemon:
                    daemon.up = False
                waited = time.monotonic() - first_failure
                pause = min(0.005 + waited / 2, _MAX_PAUSE) * _chance.uniform(0.5, 1)
                if attempt.committed or waited >= self._retry_time or not context.lasts(pause):
                    raise
            finally:
                attempt.made.clear()
                if daemon:
                    daemon.calls.discard(attempt)
            time.sleep(min(pause, self._retry_time - waited))

    def _choose(self, hints: RoutingHints, context: CallContext) -> Any:
        if hints.buffers:
            return self._owner(hints.buffers, context)
        if (preferred := hints.prefer) and not preferred.keeper.ending.is_set():
            if preferred.up:
                return preferred
            if len(self._members.daemons) > 1:
                with contextlib.suppress(UnavailableError):
                    return self._members.await_one([preferred], context)
        home = self._home
        if hints.home and home and not home.up and any(one.up for one in self._members.daemons):
            with contextlib.suppress(UnavailableError):
                self._members.await_one([home], context)  # A broken connection is no cause to move.
        up = self._members.up(context)
        if hints.home:
            with self._lock:
                if self._home not in up:
                    self._home = max(up, key=lambda one: _weight(self._affinity, one.address))
                return self._home
        shared = hints.out is not None and len(up) > 1 and buffer_behind(hints.out)
        return shared.daemon if shared and shared.daemon in up else up[next(self._turns) % len(up)]

    def _owner(self, buffers: Sequence[Buffer], context: CallContext) -> Any:
        for buffer in buffers:
            daemon = buffer.daemon
            try:
                if not daemon.up:
                    self._members.await_one([daemon], context)
            except UnavailableError:
                if daemon.listed or not all(one.up for one in self._members.daemons if one.listed):
                    raise
            else:
                if buffer.id.startswith(daemon.stub.info.instance_id):
                    continue
            raise failure(
                Code.NOT_FOUND,
                f"buffer {buffer.id} was lost when its daemon at {daemon.name} restarted or went "
                "away; upload it again",
            )
        first = buffers[0].daemon
        for other in (buffer.daemon for buffer in buffers if buffer.daemon is not first):
            if first.stub.info.instance_id != other.stub.info.instance_id:
                raise failure(
                    Code.FAILED_PRECONDITION,
                    f"the device arrays are on two daemons, {first.name} and {other.name}; "
                    "download one with np.asarray",
                )
        return first


def _weight(affinity: str, address: Address) -> int:
    """For rendezvous hashing. It is MurmurHash64A with the seed that the C++ client uses."""
    name = f"{address.name}:{address.port} at {address.host}" if address.name else address
    data = f"{affinity} {name}".encode(errors="surrogateescape")

    def times(value: int) -> int:
        return value * 0xC6A4A7935BD1E995 % 2**64

    def mix(value: int) -> int:
        return value ^ value >> 47

    value = 0xC70F6907 ^ times(len(data))
    for part in (data[i : i + 8] for i in range(0, len(data), 8)):
        word = int.from_bytes(part, "little")
        value = times(value ^ (times(mix(times(word))) if len(part) == 8 else word))
    return mix(times(mix(value)))
