"""The daemons behind a client's address, from connecting to closing."""

import atexit
import contextlib
import functools
import os
import queue
import time
from collections.abc import Callable, Sequence

from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport import fork
from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.jobs import Job
from gpuferry.errors import Code, UnavailableError, failure

_PROBE_EVERY = 0.5  # seconds
_RESOLVE_EVERY = 5
_GRACE = 0.25  # for the other daemons, once the first has answered

_open: set["Membership"] = set()


class Membership:
    def __init__(
        self,
        addresses: Sequence[Address],
        connect: Callable[[Address], DaemonConnection],
        connect_timeout: float,
    ) -> None:
        # Replaced, never changed. One that its name no longer gives stays while it is in use.
        self.daemons: list[DaemonConnection] = []
        self.connect_timeout, self._connect = connect_timeout, connect
        self.closed = False
        self._resolved = {address: [address] for address in addresses}
        self._has_names = any(address.is_name for address in addresses)
        self._ends: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.end = functools.partial(self._ends.put, True)  # Begins to close, and runs no Python.

    def open(self, context: CallContext) -> None:
        """Fails unless a daemon answers within `connect_timeout`."""
        if self._has_names:  # If the resolver is slow, the names are left to gRPC for now.
            Job(self._resolve).start().wait(self.connect_timeout)
        self._enlist()
        self._watcher = Job(self._watch)
        self._watcher.start(needs_thread=True)
        self.await_one(self.daemons, context)
        give_up = time.monotonic() + _GRACE
        for probe in filter(None, [daemon.probing for daemon in self.daemons]):
            probe.wait(max(give_up - time.monotonic(), 0))

    def close(self) -> None:
        """Frees every buffer and disconnects."""
        self.end()
        self.closed = True
        if not fork.is_child():
            self._watcher.take()

    def up(self, context: CallContext) -> list[DaemonConnection]:
        listed = [daemon for daemon in self.daemons if daemon.listed] or self.daemons
        for daemons in (listed, self.daemons):
            if up := [daemon for daemon in daemons if daemon.up]:
                return up
        return [self.await_one(listed, context)]

    def await_one(
        self, daemons: Sequence[DaemonConnection], context: CallContext
    ) -> DaemonConnection:
        """Probes them all, and returns the first that answers."""
        probes = {daemon.probe(self.connect_timeout): daemon for daemon in daemons}
        while True:
            context.check()
            pending = [probe for probe in probes if not probe.done]
            for probe, daemon in probes.items():
                if probe.done and not probe.error:
                    return daemon
            if not pending:
                break
            pending[0].wait(0.01)
        errors = [probe.error for probe in probes if probe.error]
        for error in errors:
            if not isinstance(error, UnavailableError):  # such as a wrong token
                raise error
        others = ", ".join(daemon.name for daemon in daemons[1:])
        also = f". No answer from {others} either" if others else ""
        raise failure(Code.UNAVAILABLE, f"{errors[0]}{also}")

    def _watch(self) -> None:
        _open.add(self)
        period = _PROBE_EVERY if self._has_names or len(self.daemons) > 1 else None
        resolving, resolved = None, time.monotonic()
        while not self.closed:
            with contextlib.suppress(queue.Empty):
                self.closed = self._ends.get(timeout=period)
                break
            failed = any(daemon.listed and not daemon.up for daemon in self.daemons)
            due = self._has_names and (failed or time.monotonic() - resolved > _RESOLVE_EVERY)
            if due and (not resolving or resolving.done):
                resolving, resolved = Job(self._resolve).start(), time.monotonic()
                resolving.wait(0.1)
            self._enlist()
            for daemon in self.daemons:
                if daemon.listed and not daemon.up:
                    daemon.probe(self.connect_timeout)
        for daemon in self.daemons:
            daemon.end()
        for daemon in self.daemons:
            daemon.life.take()
        _open.discard(self)

    def _resolve(self) -> None:
        """A name that gives nothing keeps what it gave before."""
        self._resolved = {name: name.resolve() or old for name, old in self._resolved.items()}

    def _enlist(self) -> None:
        """Connects to the new addresses, and dismisses the daemons that nothing needs any more."""
        wanted = dict.fromkeys(one for found in self._resolved.values() for one in found)
        daemons = {}
        for daemon in self.daemons:
            probed = daemon.probing and not daemon.probing.done
            holds = daemon.keeper.held or daemon.keeper.borrowed
            if daemon.listed or daemon.calls or holds or probed:
                daemons[daemon.address] = daemon
                daemon.listed = daemon.address in wanted
            else:
                daemon.end()
        self.daemons = [*daemons.values(), *(self._connect(x) for x in wanted if x not in daemons)]


@atexit.register
def _close_all() -> None:
    for membership in _open.copy():
        membership.end()
    for membership in _open.copy():
        membership.close()


def _leave_to_the_parent() -> None:
    """A child's copy of the socket would keep the parent's memory pinned after its death."""
    for session in filter(None, [daemon.session for one in _open for daemon in one.daemons]):
        session.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
