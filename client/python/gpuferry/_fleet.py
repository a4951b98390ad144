"""The daemons behind a client's address: which one a call goes to, and when it is tried again."""

import atexit
import concurrent.futures
import contextlib
import functools
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import grpc

from gpuferry import _fork
from gpuferry._address import Address
from gpuferry._buffers import Buffer
from gpuferry._daemon import Daemon
from gpuferry._operation import Operation
from gpuferry._workers import Workers
from gpuferry.errors import DeadlineExceededError, UnavailableError, failure

T = TypeVar("T")
Route = Callable[[Operation], Daemon]

_PROBE_EVERY = 0.5  # seconds
_RESOLVE_EVERY = 5
_MAX_PAUSE = 0.1
_GRACE = 0.25  # for the other daemons, once the first has answered

_open: set["Fleet"] = set()
_chance = random.SystemRandom()  # Workers that seed `random` alike must still spread out.


class Fleet:
    def __init__(
        self,
        addresses: Sequence[Address],
        make_daemon: Callable[[Address], Daemon],
        connect_timeout: float,
        retry_time: float,
        affinity: str | None,
    ) -> None:
        _fork.check()
        self.workers = Workers()
        self._affinity = affinity or str(_chance.getrandbits(64))
        self._make_daemon = make_daemon
        self._connect_timeout, self._retry_time = connect_timeout, retry_time
        self._resolved = {address: [address] for address in addresses}
        self._lock = threading.Lock()
        # Replaced, never changed. One that its name no longer gives stays while it is in use.
        self._daemons: list[Daemon] = []
        self._probes: dict[Daemon, Future[None]] = {}
        self._home: Daemon | None = None
        self._turn = _chance.randrange(1 << 30)
        self.ended = self.closed = False  # its end has begun, and is over
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_names = any(address.is_name for address in addresses)

    def connect(self) -> None:
        """Fails unless a daemon answers within `connect_timeout`."""
        _open.add(self)
        self.workers.start()
        operation = Operation(None)
        self.workers.run(operation, functools.partial(self._connect, operation))

    def close(self) -> None:
        """Ends it from any thread, and waits."""
        if not (_fork.is_child() or self.closed):
            with contextlib.suppress(ValueError):  # Another thread has closed it meanwhile.
                self.workers.run(Operation(None), self.end)
        self.ended = True

    def end(self, wait: bool = True) -> None:
        """Frees every buffer and disconnects."""
        if _fork.is_child():
            return
        self.ended = True
        self._wake.put(None)
        for daemon in self._daemons:
            daemon.keeper.end(wait=False)
        if wait:
            for daemon in self._daemons:
                daemon.keeper.end(wait=True)
            self.closed = True
            self.workers.end()
            _open.discard(self)

    def run(self, operation: Operation, route: Route, work: Callable[[Daemon, Operation], T]) -> T:
        """Does `work` where `route` says, and again while that is safe and a daemon is missing."""
        return self.workers.run(operation, functools.partial(self._run, operation, route, work))

    def _run(self, operation: Operation, route: Route, work: Callable[[Daemon, Operation], T]) -> T:
        first_failure = None
        tried: set[Daemon] = set()
        while True:
            attempt, daemon = operation.attempt(), None
            try:
                daemon = route(attempt)
                daemon.operations.add(attempt)
                attempt.report.address = daemon.name
                return work(daemon, attempt)
            except BaseException as error:
                for buffer in attempt.made:
                    buffer.drop()
                if daemon and isinstance(error, DeadlineExceededError) and not self.is_single:
                    self._probe(daemon)  # It may be frozen or cut off, and not just slow.
                if not isinstance(error, UnavailableError):
                    raise
                if daemon:
                    daemon.up = False
                if daemon and daemon not in tried:  # A silent one must not use up the others' time.
                    tried.add(daemon)
                    first_failure = None
                first_failure = first_failure or time.monotonic()
                waited = time.monotonic() - first_failure
                pause = min(0.005 + waited / 2, _MAX_PAUSE) * _chance.uniform(0.5, 1)
                if attempt.committed or waited >= self._retry_time or not operation.lasts(pause):
                    raise
            finally:
                attempt.made.clear()
                if daemon:
                    daemon.operations.discard(attempt)
            time.sleep(min(pause, self._retry_time - waited))

    def next(self, operation: Operation) -> Daemon:
        """Each daemon that is up, in turn."""
        up = self._up(operation)
        with self._lock:
            self._turn += 1
            return up[self._turn % len(up)]

    def home(self, operation: Operation) -> Daemon:
        """The same one for as long as it is up, so that new buffers can be used together."""
        if (home := self._home) and not home.up and any(one.up for one in self._daemons):
            with contextlib.suppress(
                UnavailableError
            ):  # One broken connection is no reason to move.
                self._await_one([home], operation)
        up = self._up(operation)
        with self._lock:
            if self._home is None or self._home not in up:
                self._home = max(up, key=functools.partial(_weight, self._affinity))
            return self._home

    def owner(self, buffers: Sequence[Buffer], operation: Operation) -> Daemon:
        for buffer in buffers:
            daemon = buffer.daemon
            try:
                if not daemon.up:
                    self._await_one([daemon], operation)
            except UnavailableError:
                if daemon.listed or not all(one.up for one in self._daemons if one.listed):
                    raise
            else:
                if buffer.id.startswith(daemon.instance_id):
                    continue
            raise failure(
                grpc.StatusCode.NOT_FOUND,
                f"buffer {buffer.id} was lost when its daemon at {daemon.name} restarted or went "
                "away; upload it again",
            )
        first = buffers[0].daemon
        for other in (buffer.daemon for buffer in buffers):
            if other is not first and not (first.instance_id == other.instance_id != ""):
                raise failure(
                    grpc.StatusCode.FAILED_PRECONDITION,
                    f"the device arrays are on two daemons, {first.name} and {other.name}; "
                    "download one with np.asarray",
                )
        return first

    @property
    def is_single(self) -> bool:
        return len(self._daemons) == 1

    def _connect(self, operation: Operation) -> None:
        if self._has_names:
            # If the resolver is slow, the names are left to gRPC for now.
            concurrent.futures.wait([_in_background(self._resolve)], self._connect_timeout)
        self._enlist()
        self._await_one(self._daemons, operation)
        concurrent.futures.wait(list(self._probes.values()), _GRACE)
        if self._has_names or len(self._daemons) > 1:
            threading.Thread(target=self._watch, name="gpuferry-watch", daemon=True).start()

    def _up(self, operation: Operation) -> list[Daemon]:
        listed = [daemon for daemon in self._daemons if daemon.listed] or self._daemons
        for daemons in (listed, self._daemons):
            if up := [daemon for daemon in daemons if daemon.up]:
                return up
        return [self._await_one(listed, operation)]

    def _await_one(self, daemons: Sequence[Daemon], operation: Operation) -> Daemon:
        """Probes them all, and returns the first that answers."""
        probes = {self._probe(daemon): daemon for daemon in daemons}
        pending = set(probes)
        while pending:
            operation.check()
            done, pending = concurrent.futures.wait(pending, 0.05, "FIRST_COMPLETED")
            for probe in done:
                if not probe.exception():
                    return probes[probe]
        errors = [error for probe in probes if (error := probe.exception())]
        for error in errors:
            if not isinstance(error, UnavailableError):  # such as a wrong token
                raise error
        others = ", ".join(daemon.name for daemon in daemons[1:])
        raise failure(
            grpc.StatusCode.UNAVAILABLE,
            f"{errors[0]}. No answer from {others} either" if others else str(errors[0]),
        )

    def _probe(self, daemon: Daemon) -> Future[None]:
        """Callers share the one that is under way."""
        with self._lock:
            if daemon not in self._probes or self._probes[daemon].done():
                self._probes[daemon] = _in_background(lambda: daemon.probe(self._connect_timeout))
            return self._probes[daemon]

    def _watch(self) -> None:
        resolved = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=_PROBE_EVERY)
            if self.ended:
                return
            self._dismiss()
            failed = any(daemon.listed and not daemon.up for daemon in self._daemons)
            if self._has_names and (failed or time.monotonic() - resolved > _RESOLVE_EVERY):
                self._resolve()
                self._enlist()
                resolved = time.monotonic()
            for daemon in self._daemons:
                if daemon.listed and not daemon.up:
                    self._probe(daemon)

    def _resolve(self) -> None:
        """A name that gives nothing keeps what it gave before."""
        self._resolved = {name: name.resolve() or old for name, old in self._resolved.items()}

    def _enlist(self) -> None:
        wanted = dict.fromkeys(one for found in self._resolved.values() for one in found)
        known = {daemon.connections.address for daemon in self._daemons}
        self._daemons = self._daemons + [
            self._make_daemon(one) for one in wanted if one not in known
        ]
        for daemon in self._daemons:
            daemon.listed = daemon.connections.address in wanted
        if self.ended:
            self.end(wait=False)

    def _dismiss(self) -> None:
        for daemon in self._daemons:
            awaited = daemon in self._probes and not self._probes[daemon].done()
            if not (daemon.listed or daemon.operations or daemon.keeper.held or awaited):
                with self._lock:
                    self._daemons = [one for one in self._daemons if one is not daemon]
                    self._probes.pop(daemon, None)
                daemon.keeper.end(wait=False)


def _weight(affinity: str, daemon: Daemon) -> int:
    """For rendezvous hashing. It is MurmurHash64A with the seed that the C++ client uses."""
    address = daemon.connections.address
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


def _in_background(run: Callable[[], None]) -> Future[None]:
    """An executor's threads would keep the interpreter from exiting."""
    future: Future[None] = Future()

    def guarded() -> None:
        try:
            run()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=guarded, name="gpuferry-probe", daemon=True).start()
    return future


@atexit.register
def _end_all() -> None:
    for wait in False, True:
        for fleet in _open.copy():
            fleet.end(wait)
