"""A task and a start for each member of a sweep, as its single run would have them."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from hotloop.inputs import InputError
from hotloop.launch.config import parse_config
from hotloop.launch.factories import Bound
from hotloop.launch.resumable import ResumableConfig
from hotloop.launch.resume import FREE
from hotloop.launch.sweep_keys import applied
from hotloop.loop import Schedule, is_streamed, unwrap_static
from hotloop.run import Start, Task
from hotloop.run.changes import is_among
from hotloop.run.folder import flattened
from hotloop.sweep.lifting import same_values
from hotloop.sweep.merging import Trace
from hotloop.sweep.search import Setting
from hotloop.sweep.stack import Group, traced
from hotloop.sweep.training import groups_of, uses_vmap

_OF_THE_WHOLE_SWEEP = *(key for key in FREE if key != "every"), "loop", "objective", "sweep"

log = logging.getLogger(__name__)


class MemberConfigs:
    """Of a sweep's members. They keep the `sweep` keys, so that none takes all devices."""

    def __init__(self, cfg: ResumableConfig, values: dict[str, Any]) -> None:
        self.sweep, self.settings = cfg.sweep, cfg.sweep.members(cfg.seed, cfg.swept)
        # The keys that `start` is meant to look after, though not those that follow them.
        self.declared = () if cfg.sweep.links else (*cfg.swept, "seed")
        self._schema, self._values = type(cfg), values
        self._data_groups = {"data", *(key.partition(".")[0] for key in cfg.data_keys)}
        self._parsed: dict[str, Any] = {}
        self._loaders: dict[str, Bound] = {}
        groups = {key.rpartition(".")[0] for key in flattened(values)}
        links = cfg.sweep.links or {}
        self._linked = {repr(each): links.get(str(n)) for n, each in enumerate(self.settings)}
        if links and None in self._linked.values():
            raise InputError(
                "this sweep's folder lacks a member's linked values: repeat its sweep.* keys"
            )
        for key in cfg.sweep.axes:
            if is_among(key, _OF_THE_WHOLE_SWEEP) or key in groups or key.endswith("_target_"):
                raise InputError(f"a sweep's members share {key}: vary it with --multirun")
        for setting in self.settings:
            self.of(setting)

    def values_of(self, setting: Setting) -> dict[str, Any]:
        if self.sweep.links and repr(setting) not in self._linked:
            raise InputError("only a sweep's own members have values for its links")
        return applied(setting | (self._linked.get(repr(setting)) or {}), self._values)

    def of(self, setting: Setting) -> Any:
        if repr(setting) not in self._parsed:
            values = self.values_of(setting)
            try:
                cfg = parse_config(self._schema, values)
            except InputError as error:
                spelled = " ".join(f"{key}={value}" for key, value in setting.items())
                is_ours = str(error).startswith(tuple(setting))
                where = "sweep." if is_ours else f"in the member with {spelled}: "
                raise InputError(f"{where}{error}") from error
            init = values.get("init")  # which decides what the data may be scored on
            loaders = {
                name: self._loaders.setdefault(repr([values.get(name), init]), _Once.of(factory))
                for name in self._data_groups
                if isinstance(factory := getattr(cfg, name, None), Bound)
            }
            self._parsed[repr(setting)] = cfg.model_copy(update=loaders)
        return self._parsed[repr(setting)]

    def other_value(self, key: str, setting: Setting) -> Setting:
        """The last that the sweep has for this key, and the setting has not. There may be none."""
        return next(({key: s[key]} for s in self.settings[::-1] if s[key] != setting[key]), {})


class Built(NamedTuple):
    task: Task
    start: Start
    schedule: Schedule

    def traced(self) -> tuple[Trace, Start]:
        with self.task.scope():
            return traced(self.task.loop, self.start, self.schedule)


class Builds:
    """Calls `build` for each setting, but only once for those that differ in `shared` keys.

    By default those are the declared keys that a trial shows the build itself not to depend on.
    """

    def __init__(
        self,
        build: Callable[[Any], Task],
        configs: MemberConfigs,
        shared: Sequence[str] | None = None,
    ) -> None:
        self._build, self._configs, self._first = build, configs, configs.settings[0]
        self._tasks: dict[str, Task] = {}
        self._built: dict[str, Built] = {}
        self._datas: dict[Any, tuple[Any, Any]] = {}  # as a start had it, and on the device
        if shared is None:
            shared = [key for key in configs.declared if key in self._first]
            if not self._can_share(shared):
                shared = [key for key in shared if self._can_share([key])]
        self._shared = {key: self._first[key] for key in shared if key in self._first}

    def of(self, setting: Setting) -> Built:
        return self._of(setting, built_for=setting | self._shared)

    def first_group(self, devices: Sequence[Any]) -> tuple[Task, Group]:
        """The members of the sweep's first program, for the tools that time or inspect it."""
        built = list(map(self.of, self._configs.settings))
        vmap = uses_vmap(self._configs.sweep.method)
        with built[0].task.scope():
            first = groups_of(((b.task.loop, b.start, b.schedule) for b in built), vmap)[0]
        starts, loops = [built[n].start for n in first], [built[n].task.loop for n in first]
        return built[0].task, Group(starts, vmap, devices, loops)

    def require_effects(self) -> None:
        """No swept key is ignored in silence."""
        for key in self._configs.sweep.axes:
            if not self._configs.other_value(key, self._first) or self._matters(key):
                continue
            fault = f"sweep.{key} changes nothing in the training"
            if key in self._configs.declared and not self._matters(key, even_unread=True):
                raise InputError(
                    f"{fault}: put each member's value in the state that it starts from, and let "
                    "the step read it there"
                )
            log.warning("%s, unless `main` reads it.", fault)

    def _of(self, setting: Setting, built_for: Setting) -> Built:
        if repr(built_for) not in self._tasks:
            self._tasks[repr(built_for)] = self._build(self._configs.of(built_for))
        if (name := repr((setting, built_for))) not in self._built:
            task, cfg = self._tasks[repr(built_for)], self._configs.of(setting)
            built = Built(task, task.start(cfg), Schedule(cfg.steps, cfg.every, 0))
            start = built.start._replace(data=self._data_of(built))
            self._built[name] = built._replace(start=start)
        return self._built[name]

    def _data_of(self, built: Built) -> Any:
        """On the device, where members that have the same data share one copy."""
        require_resident(data := built.start.data)
        shapes = jax.tree.structure(data), *map(np.shape, jax.tree.leaves(data))
        if shapes not in self._datas:
            self._datas[shapes] = data, unwrap_static(built.traced()[1].data)
        first, placed = self._datas[shapes]
        return data if _differing(first, data) else placed

    def _can_share(self, keys: Sequence[str]) -> bool:
        """Tried at both ends of the sweep, as a first value of 0 may switch their use off."""
        usual, other = {key: self._first[key] for key in keys}, Setting()
        for key in keys:
            other |= self._configs.other_value(key, self._first)
        for end in (self._first | usual, self._configs.settings[-1] | usual):
            borrowed, own = self._of(end | other, end), self._of(end | other, end | other)
            if _differ(borrowed, own, even_unread=True):
                return False
        return True

    def _matters(self, key: str, even_unread: bool = False) -> bool:
        """To any member: a temperature may matter only where its loss has a weight."""
        for setting in self._configs.settings:
            built = self.of(setting)
            try:
                other = self.of(setting | self._configs.other_value(key, setting))
                if _differ(built, other, even_unread):
                    return True
            except InputError:  # of a combination that the sweep may not have
                return True
        return False


def require_resident(data: Any) -> None:
    if is_streamed(data):
        raise InputError("a sweep in one program cannot stream its data: use --multirun")


def _differ(a: Built, b: Built, even_unread: bool) -> bool:
    """Whether they would train differently, or with `even_unread`, end in different states."""
    (trace, start), (other_trace, other) = a.traced(), b.traced()
    if a.schedule != b.schedule or not trace.same_as(other_trace):
        return True
    if _differing((start.data, start.key), (other.data, other.key)):
        return True
    return any(even_unread or trace.reads(leaf) for leaf in _differing(start.state, other.state))


def _differing(a: Any, b: Any) -> list[int]:
    """The numbers of the leaves."""
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return [number for number, pair in enumerate(pairs) if not same_values(*pair)]


class _Once(Bound):
    """A data set is loaded once, and all builds get that."""

    _loaded: Callable[[], Any]

    @classmethod
    def of(cls, factory: Bound) -> "_Once":
        once = cls(factory.func, **factory.keywords)
        vars(once).update(vars(factory), _loaded=cache(factory))
        return once

    def __call__(self, /, *args: Any, **given: Any) -> Any:
        return super().__call__(*args, **given) if args or given else self._loaded()
