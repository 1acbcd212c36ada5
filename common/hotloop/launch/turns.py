"""A function that is no generator, run as one: in a thread that takes turns with its caller."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Turns:
    """Only one side runs at a time. The function's errors are raised in the caller."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._given, self._answers = SimpleQueue[Any](), SimpleQueue[Any]()
        self._ended = False
        Thread(target=self._run, args=[function], daemon=True).start()

    def give(self, value: Any) -> Any:
        """Let the function go on until it waits again, and return what it says then."""
        if self._ended:
            return None
        self._given.put(value)
        return _taken_from(self._answers)

    def wait(self, answer: Any) -> Any:
        """For the function to call. It returns what is given next."""
        self._answers.put(answer)
        return _taken_from(self._given)

    def close(self) -> None:
        self._given.put(GeneratorExit())

    def _run(self, function: Callable[[], object]) -> None:
        outcome = None
        try:
            _taken_from(self._given)
            function()
        except BaseException as error:
            outcome = error
        self._ended = True
        self._answers.put(outcome)


def _taken_from(queue: SimpleQueue[Any]) -> Any:
    if isinstance(value := queue.get(), BaseException):
        raise value
    return value
