"""`logger=wandb`. Every call to W&B is made in a thread, so no server can hold up the training."""

import hashlib
import html
import json
import logging
import os
import re
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from hotloop.files import save_json
from hotloop.inputs import Positive
from hotloop.loop import Timing
from hotloop.run.folder import flattened
from hotloop.run.loggers import Console, RunInfo
from hotloop.run.reporting.metrics import Row
from hotloop.run.signature import is_signed, signature_of

START_WAIT_S = 5  # a start that ran beside the first chunks would slow them
LONGEST_GROUP = 100

log = logging.getLogger(__name__)
_logging_in = threading.Lock()


class Wandb(Console):
    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: tuple[str, ...] = (),
        mode: Literal["auto", "offline"] = "auto",
        timeout: Positive = 30,
        system_stats: bool = False,
    ) -> None:
        self._wishes = {"project": project, "entity": entity, "name": name, "group": group}
        self._tags, self._mode, self._timeout, self._stats = tags, mode, timeout, system_stats
        self._thread = futures.ThreadPoolExecutor(1)
        self._run: Any = None
        self._before = Timing(0, 0, 0, 0)
        self._exit_code = 1

    def open(self, info: RunInfo, rows: Sequence[Row]) -> None:
        super().open(info, rows)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb  # slow to load

        self._wandb, self._info = wandb, info
        started = self._later(self._start, rows)
        futures.wait([started], 0 if info.labels.member else START_WAIT_S)

    def log(self, step: int, row: Mapping[str, float], timing: Timing) -> None:
        super().log(step, row, timing)
        before, self._before = self._before, timing
        speed = {"run_s": timing.run_s, "compile_s": timing.compile_s}
        seconds = timing.run_s - before.run_s  # none between the chunks of a whole run
        speed["steps_per_s"] = (
            (timing.steps - before.steps) / seconds if seconds else timing.steps_per_s
        )
        self._later(self._send, step, {**row, **speed})

    def note(self, step: int, numbers: Mapping[str, float], media: Mapping[str, Path]) -> None:
        super().note(step, numbers, media)
        self._later(
            lambda: self._send(step, {**numbers, **{k: self._medium(x) for k, x in media.items()}})
        )

    def preempted(self) -> None:
        """A sweep hands a run out again only if it is marked so, and then exits with an error."""
        if os.environ.get("WANDB_SWEEP_ID"):
            self._later(lambda: self._run.mark_preempting())

    def finish(self, record: Mapping[str, Any]) -> None:
        super().finish(record)
        self._exit_code = int(record["stopped"] in ("non_finite", "interrupted") or _failed(record))
        self._later(self._summarize, record)
        self._later(self._end)

    def close(self) -> None:
        """Left open, a run would be reused by the next job of a multirun."""
        if hasattr(self, "_info"):
            self._later(self._end)
        self._thread.shutdown()

    def _later(self, call: Callable[..., None], *args: Any) -> futures.Future[None]:
        def guarded() -> None:
            if self._run is None and call != self._start:
                return
            try:
                call(*args)
            except Exception as error:  # whatever goes wrong there, the training goes on
                log.warning("W&B failed, and gets no more of this run: %s", error)
                with suppress(Exception):
                    self._end()

        return self._thread.submit(guarded)

    def _start(self, rows: Sequence[Row]) -> None:
        identity = _identity(self._info, self._wishes)
        if self._can_go_online():
            try:
                self._run = self._init(identity, mode="online", resume="allow")
            except Exception as error:
                log.warning("W&B cannot be used online, so this run logs offline: %s", error)
                # The client keeps the ID of a failed start, and would refuse it a second time.
                self._wandb.setup().ensure_service().inform_finish(identity["id"])
        self._run = self._run or self._init(identity, mode=self._offline_mode())
        for row in rows:  # those that a killed run had not sent, or all if offline
            self._send(int(row["step"]), {k: v for k, v in row.items() if k != "step"})

    def _init(self, identity: dict[str, Any], **how: Any) -> Any:
        info, wandb = self._info, self._wandb
        names = {k: identity[k] for k in ("id", "project", "entity", "name", "group")}
        if os.environ.get("WANDB_SWEEP_ID"):  # the agent has chosen these
            names |= {"id": None, "project": None, "entity": None}
        settings = wandb.Settings(
            init_timeout=self._timeout,
            finish_timeout=self._timeout,
            console="off",  # it would take over the terminal's progress bar
            silent=True,
            x_save_requirements=not info.labels.member,  # as slow as a small member's training
            x_disable_stats=not self._stats,  # too coarse, and they ask cloud metadata servers
        )
        return wandb.init(
            dir=info.folder,
            config=_config(info, identity["choices"]),
            job_type=_loop_name(info),
            tags=self._tags or None,
            reinit="create_new",
            settings=settings,
            **names,
            **how,
        )

    def _can_go_online(self) -> bool:
        with _logging_in:
            if self._mode == "offline" or self._wandb.setup().settings.mode != "online":
                return False
            try:
                if self._wandb.login(verify=False, prompt=False):
                    return True
                reason = "there is no API key (see `wandb login`)"
            except self._wandb.Error as error:
                reason = str(error)
        if not self._info.labels.member:
            log.warning("W&B logs offline, as %s.", reason)
        return False

    def _offline_mode(self) -> str:
        return "disabled" if self._wandb.setup().settings.mode == "disabled" else "offline"

    def _send(self, step: int, values: Mapping[str, Any]) -> None:
        if step >= self._run.step:  # W&B has the earlier ones, from before a resume
            self._run.log(dict(values), step=step)

    def _medium(self, path: Path) -> Any:
        if path.suffix == ".png":
            return self._wandb.Image(str(path))
        return self._wandb.Html(f"<pre>{html.escape(path.read_text('utf-8'))}</pre>")

    def _summarize(self, record: Mapping[str, Any]) -> None:
        plots = {path.stem: self._medium(path) for path in self._info.folder.glob("*.png")}
        self._send(max(record["steps"], self._run.step), plots)
        self._run.log({})  # or that row would overwrite the summary's figures later
        summary = {key: record[key] for key in ("stopped", "steps", "device", "devices")}
        summary |= record["timing"] | record["result"]
        for key, part in (("utilization", "mean"), ("objective", "value")):
            summary |= {key: record[key][part]} if key in record else {}
        self._run.summary.update(summary)

    def _end(self) -> None:
        run, self._run = self._run, None
        folder, url = Path(run.dir).parent, None if run.offline or run.disabled else run.url
        began = time.monotonic()
        run.finish(self._exit_code)
        if url and time.monotonic() - began < self._timeout:
            log.info("The W&B run is at %s", url)
        elif not run.disabled:
            log.warning("To upload the W&B run: wandb sync %s", shlex.quote(str(folder)))


def _identity(info: RunInfo, wishes: Mapping[str, str | None]) -> dict[str, Any]:
    """Kept in the run's folder, so that a resume continues the same W&B run."""
    path = info.folder / "wandb" / "run.json"
    settings = info.labels.overrides
    # Runs that differ only in loop or seed share a group, and so overlay in its charts.
    unseeded = sorted(each for each in settings if not each.startswith("seed="))
    group = " ".join([info.labels.recipe, *unseeded])
    if len(group) > LONGEST_GROUP:
        group = f"{group[: LONGEST_GROUP - 9]} {hashlib.sha256(group.encode()).hexdigest()[:8]}"
    identity = {
        "id": os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID"),
        "project": os.environ.get("WANDB_PROJECT", "hotloop"),
        "entity": None,
        "name": os.environ.get("WANDB_NAME") or " ".join([_loop_name(info), *settings]),
        "group": os.environ.get("WANDB_RUN_GROUP") or group,
        "choices": dict(info.labels.choices),
    }
    identity["id"] = identity["id"] or secrets.token_hex(4)
    if info.resumed:
        identity |= _stored_identity(path)
    identity |= {key: wish for key, wish in wishes.items() if wish}
    path.parent.mkdir(exist_ok=True)
    save_json(identity | {"signature": signature_of(identity)}, path)
    return identity


def _stored_identity(path: Path) -> dict[str, Any]:
    """Someone else's may name the run, but not the account or the project that gets it."""
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    signature = stored.pop("signature", None)
    if is_signed(stored, signature):
        return stored
    names = {
        key: stored[key] for key in ("id", "name", "group") if isinstance(stored.get(key), str)
    }
    return names if re.fullmatch(r"[\w-]+", names.get("id", "")) else {}


def _config(info: RunInfo, choices: Mapping[str, Any]) -> dict[str, Any]:
    """Flat, as a sweep's keys are: its `loop` would replace a nested one, and `a.b` stand apart."""
    mode = info.config["loop"]["mode"]
    return {"recipe": info.labels.recipe, **choices, **flattened(info.config), "loop": mode}


def _loop_name(info: RunInfo) -> str:
    return "whole" if info.config["loop"]["whole"] else info.config["loop"]["mode"]


def _failed(record: Mapping[str, Any]) -> bool:
    """A number named `error` is a result like any other."""
    return isinstance(record["result"].get("error"), str)
