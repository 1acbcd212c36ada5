"""A user's recipe of another kind: float64, no sampler, and it runs until it converges."""

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.launch import RunConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Start, Task


class Config(RunConfig):
    size: int
    fault: str | None


def build(cfg):
    def step(x, matrix, key):
        if cfg.fault == "branch" and x[0] > 0:
            return x, {}
        return matrix @ x + 1, {"first": jnp.log(x[0] - 9 * (cfg.fault == "nan") + 1)}

    def start(cfg):
        return Start(np.zeros(cfg.size), np.eye(cfg.size), jax.random.key(0))

    loop = Loop(step, until=lambda x, report: x[0] >= 40, **dict(cfg.loop))
    return Task(loop, start, lambda run: run.finish({}), scope=lambda: jax.enable_x64(True))


@recipe(Config, build, config_path=".", config_name="own_recipe")
def main(cfg, task, run):
    with task.scope(), run.watching(task.loop):
        for chunk in task.loop.run(*task.start(cfg), steps=cfg.steps, every=cfg.every):
            run.log(chunk)


if __name__ == "__main__":
    main()
