"""A finalizer that cannot swallow Ctrl-C."""

import operator
from collections.abc import Callable


class Finalized:
    """Calls `on_collect` when it is collected.

    Python runs signal handlers between bytecodes, and ignores what is raised in a finalizer. So
    `on_collect` must be written in C all the way, as a partial of SimpleQueue.put is.
    """

    on_collect: Callable[[], object] = tuple
    __del__ = property(operator.attrgetter("on_collect"))
