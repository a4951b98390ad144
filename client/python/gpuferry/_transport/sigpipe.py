"""Keeps a write to a closed socket from ending the process."""

import _signal  # type: ignore[import-not-found]  # `signal` takes microseconds to wrap its results
import signal
from collections.abc import Callable
from typing import Any


def without_sigpipe(run: Callable[..., Any], *arguments: Any) -> Any:
    """Python ignores that signal, but a program may have changed this."""
    if _signal.getsignal(signal.SIGPIPE) == _signal.SIG_IGN:
        return run(*arguments)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        return run(*arguments)
    finally:
        if signal.SIGPIPE in signal.sigpending():
            signal.sigwait([signal.SIGPIPE])
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
