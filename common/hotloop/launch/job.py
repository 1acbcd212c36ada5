"""What the command line asked of one job, and the folder that it may write."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from hotloop.launch import cluster, device
from hotloop.launch.auto.choice import LoaderFor, with_winner, without_auto
from hotloop.launch.command_line.arguments import key_of
from hotloop.launch.completion import completed, with_init
from hotloop.launch.composing import Configs
from hotloop.launch.config import RunConfig, parse_config
from hotloop.launch.resumable import Checkpointing, ResumableConfig, init_of
from hotloop.launch.resume import continued_config, may_change_in, stored_folder
from hotloop.run import Recorder
from hotloop.run.folder import CONFIG_FILE, claimed, require_idle, require_unused
from hotloop.run.loggers import Labels, Logger
from hotloop.run.stored import Origin
from hotloop.run.warning_log import WarningLog
from hotloop.sweep.mains import MemberRecorder

log = logging.getLogger(__name__)


class Job(NamedTuple):
    file: Path  # the recipe's
    folder: Path
    values: dict[str, Any]
    cfg: Any  # those values, checked
    overrides: list[str]
    choices: dict[str, str | None]
    cleanup: ExitStack  # closed when the recipe has returned, or failed
    resumed: bool  # whether the folder holds a run to continue
    warning_log: WarningLog  # for a recipe that makes its recorder late
    member: bool = False  # of a sweep in one program

    def recorder(
        self, logger: Logger, devices: Sequence[Any] = (), saving: Checkpointing | None = None
    ) -> Recorder:
        """Open until the job ends."""
        cfg, saving = self.cfg, saving or Checkpointing(keep=0)
        may_change = may_change_in(type(cfg))
        not_of_the_work = may_change._replace(data_keys=("search", "launcher"))
        labels = Labels(
            self.file.stem,
            [each for each in self.overrides if not not_of_the_work.allows(key_of(each))],
            self.choices,
            self.member,
            optional_objective=type(cfg).model_fields["objective"].default,
            origin=Origin.of(self.file),
        )
        run = (MemberRecorder if self.member else Recorder)(
            self.folder,
            cfg.steps,
            config=self.values,
            objective=cfg.objective,
            logger=logger,
            resume=self.resumed,
            init=init_of(cfg),
            may_change=may_change,
            keep=saving.keep,
            save_seconds=saving.seconds,
            utilization=cfg.utilization,
            trace=cfg.trace,
            devices=devices,
            labels=labels,
        )
        run.warning_log.add(self.warning_log.messages)
        run.open()
        self.cleanup.callback(run.close)
        return run


@contextmanager
def opened_job(
    schema: type[RunConfig], configs: Configs, values: dict[str, Any], loader_for: LoaderFor
) -> Iterator[Job]:
    """The job that Hydra is running."""
    settings, recipe = HydraConfig.get(), configs.recipe
    overrides = [each.removeprefix("++") for each in settings.overrides.task]
    folder, resumed = Path(settings.runtime.output_dir), False
    values, warning_log = completed(schema, values, overrides), WarningLog(folder)
    if issubclass(schema, ResumableConfig):
        with warning_log.gathering():
            folder, values, resumed = _destination(schema, configs, folder, values, overrides)
    else:
        values = without_resumable_keys(schema, values, overrides)
    values, race_s = without_auto(values, folder if resumed else None)
    cfg = parse_config(schema, values)
    device.restore_visible_gpus()
    with (
        cluster.joined(cfg.cluster if isinstance(cfg, ResumableConfig) else None),
        ExitStack() as cleanup,
    ):
        cleanup.enter_context(warning_log.gathering())
        if jax.process_index() == 0:
            cleanup.enter_context(claimed(folder))
            if not resumed:
                require_unused(folder)
            elif folder.name.isdecimal():  # it may be a sweep's member
                require_idle(folder.parent)
        device.set_up(cfg.compilation_cache)
        if race_s:
            values = with_winner(recipe, loader_for, values, cfg, race_s)
            cfg = parse_config(schema, values)
        choices = {k: v for k, v in settings.runtime.choices.items() if not k.startswith("hydra/")}
        try:
            yield Job(
                recipe, folder, values, cfg, overrides, choices, cleanup, resumed, warning_log
            )
        except KeyboardInterrupt:
            cleanup.pop_all()  # wait for no upload
            raise


def without_resumable_keys(
    schema: type[RunConfig], values: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """Any recipe may use a resumable one's config, as long as it asks for none of those keys."""
    asked = {*schema.model_fields, *(key_of(each).split(".")[0] for each in overrides)}
    unused = set(ResumableConfig.model_fields) - asked
    return {key: value for key, value in values.items() if key not in unused}


def _destination(
    schema: type[RunConfig],
    configs: Configs,
    folder: Path,
    values: dict[str, Any],
    overrides: list[str],
) -> tuple[Path, dict[str, Any], bool]:
    """The job's folder and config, and whether it continues a run that is stored there."""
    resume, settings = values.get("resume"), HydraConfig.get()
    timestamped = "${now:" in str(OmegaConf.to_container(settings.run))
    if resume == "auto" and settings.mode is RunMode.RUN and timestamped:
        log.warning("resume=auto needs hydra.run.dir=DIR, or each start gets a new folder.")
    if "submitit" in settings.launcher._target_:
        resume = resume or "auto"  # a requeued job comes back with the same command and folder
    if resume is None or (resume == "auto" and not (folder / CONFIG_FILE).exists()):
        return folder, with_init(schema, values, overrides, configs), False
    auto, named = resume == "auto", [key_of(each) for each in overrides]
    folder = folder if auto else stored_folder(str(resume))
    values = with_init(schema, values, overrides, configs, resumed=folder)
    values = continued_config(schema, configs, folder, values, named, take_all=auto)
    if auto:  # so that a recipe's config knows the folder, as it does after resume=DIR
        values["resume"] = str(folder)
    return folder, values, True
