"""A recipe's `main` for each member of a sweep, so that a member is what its single run would be.

`main` has the `for` over the chunks, and the members share one program. So each `main` has a
thread, and waits in its `loop.run` for the chunks that the sweep hands it. One runs at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import jax

from hotloop.inputs import InputError
from hotloop.loop import Chunk, Loop, NonFiniteError, Schedule, Start, Status
from hotloop.run import Recorder


class Request(NamedTuple):
    """What a `main` has asked its loop for."""

    start: Start
    schedule: Schedule
    settings: dict[str, Any]  # JAX's, there and then


class Unshareable(InputError):
    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(
            f"a sweep in one program would not train as a single run does, as `main` {reason}. "
            f"{cure}{', or use' if cure else 'Use'} --multirun."
        )


class MemberLoop:
    """Stands in for the task's loop in one member's `main`, which it runs."""

    def __init__(self, loop: Loop, main: Callable[["MemberLoop"], object]) -> None:
        self._loop, self._main = loop, main
        self._given, self._answers = SimpleQueue[Any](), SimpleQueue[Any]()
        self._latest: Chunk | None = None
        self._begun = self._released = self._returned = False
        self.failure: NonFiniteError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    # For the sweep.

    def begin(self) -> Request:
        """Run `main` up to its loop."""
        Thread(target=self._work, daemon=True).start()
        if not isinstance(request := _taken_from(self._answers), Request):
            raise Unshareable("does not call task.loop.run")
        return request

    def give(self, chunk: Chunk | None) -> None:
        """Let `main` take this chunk. After the last comes None, and it goes on to its end."""
        if not self._returned:
            self._given.put(chunk)
            _taken_from(self._answers)

    def close(self) -> None:
        self._given.put(GeneratorExit())

    # For `main`.

    def run(
        self, state: Any, data: Any, key: jax.Array, *, steps: int, every: int, start: int = 0
    ) -> Iterator[Chunk]:
        if self._begun:
            raise Unshareable("runs its loop more than once")
        self._begun, schedule = True, Schedule(steps, every, start)
        answer: Request | None = Request(Start(state, data, key), schedule, dict(jax.config.values))
        while chunk := self._wait(answer):
            self._latest, answer = chunk, None
            yield chunk
        if self.failure:
            raise self.failure

    def leave(self) -> None:
        """`main` is done with the loop. It waits for the others, as its results come last."""
        if self._latest and not self._released:
            if self._latest.status is Status.RUNNING:
                raise Unshareable("leaves its loop early", "Give the Loop an `until`")
            self._wait(None)

    def _wait(self, answer: Request | None) -> Chunk | None:
        self._answers.put(answer)
        chunk: Chunk | None = _taken_from(self._given)
        self._released = chunk is None
        return chunk

    def _work(self) -> None:
        outcome = None
        try:
            self._main(self)
            self.leave()
        except BaseException as error:
            outcome = error
        self._returned = True
        self._answers.put(outcome)


class MemberRecorder(Recorder):
    """The sweep watches the program, saves all members at once, and publishes them last."""

    record: dict[str, Any] | None = None

    @contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        if not isinstance(member_loop := loop, MemberLoop):
            raise Unshareable("runs another loop than task.loop")
        try:
            yield
        except NonFiniteError as failure:
            self.failure = failure
        member_loop.leave()

    def log(self, chunk: Chunk) -> None:
        """The sweep logs a chunk that `main` has not, and `main` may yet come to it."""
        if not self.rows or self.rows[-1]["step"] < chunk.step:
            super().log(chunk)

    def save_if_due(self) -> None:
        pass

    def publish(self, record: dict[str, Any]) -> None:
        self.record = record  # so that none waits for its plots before the others begin theirs

    def publish_now(self) -> None:
        if self.record:
            super().publish(self.record)


def _taken_from(queue: SimpleQueue[Any]) -> Any:
    if isinstance(value := queue.get(), BaseException):
        raise value
    return value
