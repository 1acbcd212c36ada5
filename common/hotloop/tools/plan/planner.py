"""The part of `plan` that runs inside the recipe's process."""

from hotloop.launch.workload import Workload
from hotloop.loop import Mode, Schedule
from hotloop.measure.gpu.cards import Card
from hotloop.measure.gpu.compiler import Compiler
from hotloop.measure.gpu.plan import Row, plan_driver, plan_loop
from hotloop.sweep.stack import Stack


class Planner:
    def __init__(self, card: Card, work: Workload) -> None:
        self._compiler, self._work = Compiler(card), work.loaded(work.chunk_length)

    def every(self) -> int:
        return self._work.chunk_length

    def row(self, mode: Mode) -> Row | None:
        """None for a mode that cannot run this work."""
        work, every = self._work, self.every()
        loop = work.loop(work.settings_for(mode))
        if not work.group:
            return plan_loop(self._compiler, loop, work.state, work.data, work.key, every)
        if not loop.settings.scans:
            return None
        stack = Stack(loop, work.group, Schedule(every, every, 0))
        return plan_driver(self._compiler, stack.driver, loop.settings, stack.state, stack.inputs)
