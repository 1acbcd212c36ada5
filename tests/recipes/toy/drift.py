"""A recipe that costs next to nothing, for the rules that all recipes share.

Its weights drift from 0 to 5, and are best at 3, so the best chunk is not the last.
"""

import jax
import jax.numpy as jnp

from hotloop.launch import TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Start, Task, save_model


class Config(TrainingConfig):
    target: float | None

    stopping_rules = ("target",)


def step(state, data, key):
    x = state["x"] + state["rates"].lr * (5 - state["x"]) + 0.01 * jax.random.normal(key, [2])
    return state | {"x": x}, {"loss": jnp.abs(x - 5).mean()}


def start(cfg):
    return Start({"x": jnp.zeros(2), "rates": cfg.rates}, None, jax.random.key(cfg.seed))


def finish(run):
    run.store(lambda state, folder: save_model(state["x"], folder))
    run.finish(run.last.report)


def build(cfg):
    loop = Loop(
        step,
        report=lambda state, data: {"valid_loss": jnp.abs(state["x"] - 3).mean()},
        until=lambda state, report: cfg.target is not None and state["x"][0] > cfg.target,
        **dict(cfg.loop),
    )
    return Task(loop, start, finish)


@recipe(Config, build, config_path=".", config_name="drift")
def main(cfg, task, run):
    state, data, key = task.start(cfg)
    state, step = run.restore(state, data)
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            run.save_if_due()


if __name__ == "__main__":
    main()
