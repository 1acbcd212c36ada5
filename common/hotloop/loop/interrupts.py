"""Signals that end a run at a clean point, and not wherever they happen to land."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Interrupts:
    def __init__(self) -> None:
        self.shared = False  # whether several processes run the loop, and must stop at one step
        self._received: list[int] = []
        self._agreed = False

    def is_set(self) -> bool:
        return self._agreed if self.shared else bool(self._received)

    def synchronize(self) -> None:
        """Learn whether any process got a signal. All must call this at the same point."""
        if self.shared:
            from jax.experimental.multihost_utils import process_allgather

            self._agreed = bool(process_allgather(bool(self._received)).any())

    @contextmanager
    def catching(self, *signals: int) -> Iterator[list[int]]:
        received: list[int] = []

        # A flag, as Python drops a KeyboardInterrupt that lands in JAX's garbage-collector hook.
        def on_signal(number: int, _: object) -> None:
            if number == signal.SIGINT and number in received:
                raise KeyboardInterrupt
            received.append(number)

        self._received = received
        try:
            with ExitStack() as stack:
                for number in signals:
                    stack.callback(signal.signal, number, signal.signal(number, on_signal))
                yield received
        finally:
            self._received, self._agreed = [], False
