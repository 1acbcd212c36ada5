"""The signals by which users and schedulers end a run."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from hotloop.loop import Loop


@contextmanager
def ending_on_signals(loop: Loop) -> Iterator[list[int]]:
    """submitit requeues a job on SIGUSR2, in a handler that exits. That waits for this block."""
    requeue, caught = signal.getsignal(signal.SIGUSR2), [signal.SIGTERM]
    if callable(requeue):
        caught.append(signal.SIGUSR2)
    with loop.interruptible(*caught) as received:
        yield received
    if callable(requeue) and signal.SIGUSR2 in received:
        requeue(signal.SIGUSR2, None)
