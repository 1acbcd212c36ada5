"""A user's recipe of another kind: float64, no sampler, and it runs until it converges."""

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.loop import Loop
from hotloop.run import Run, RunConfig, recipe


class Config(RunConfig):
    size: int
    fault: str | None


@recipe(Config, config_path=".", config_name="own_recipe")
def main(cfg):
    def step(x, matrix, key):
        if cfg.fault == "branch" and x[0] > 0:
            return x, {}
        return matrix @ x + 1, {"first": jnp.log(x[0] - 9 * (cfg.fault == "nan") + 1)}

    if cfg.fault == "no_loop":
        return
    with jax.enable_x64(True):
        loop = Loop(step, until=lambda x, report: x[0] >= 40, **dict(cfg.loop))
        start = np.zeros(cfg.size), np.eye(cfg.size), jax.random.key(0)
        run = Run(cfg.logger())
        with run.watching(loop):
            for chunk in loop.run(*start, steps=cfg.steps, every=cfg.every):
                run.log(chunk)
        run.finish({})


if __name__ == "__main__":
    main()
