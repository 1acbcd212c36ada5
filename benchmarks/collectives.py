"""What a compiled step of the ResNet recipe sends between devices, and what that would cost."""

import math
import re
from typing import Any, NamedTuple

import jax
import numpy as np

from harness import built
from hotloop import sharding
from hotloop.loop import strongly_typed

_COLLECTIVE = re.compile(
    r"= (?P<shapes>.*?) (?P<kind>all-reduce|all-gather|all-to-all|reduce-scatter"
    r"|collective-permute|collective-broadcast)(-start)?\("
)


class Collective(NamedTuple):
    kind: str
    sizes: list[int]  # numbers in each array that it carries


class Traffic(NamedTuple):
    collectives: list[Collective]
    parameters: int
    statistics: int  # of BatchNorm: a mean and a variance for each channel


def collectives_in(compiled: Any) -> list[Collective]:
    return [
        Collective(
            match["kind"],
            [
                math.prod(map(int, filter(None, dimensions.split(","))))
                for dimensions in re.findall(r"\w\[([\d,]*)\]", match["shapes"])
            ],
        )
        for match in _COLLECTIVE.finditer(compiled.as_text())
    ]


def traffic(devices: int, *overrides: str) -> Traffic:
    """Of a chunk of one step, with its sampling and validation. Needs a process of its own."""
    jax.config.update("jax_num_cpu_devices", devices)
    # Unrolled, so that each collective in the text runs once a step.
    cfg, task = built("resnet", "model.unroll=true", *overrides)
    state, data, key = task.start(cfg)
    state = sharding.replicated(strongly_typed(state), cfg.mesh)
    chunk = jax.jit(task.loop.program.chunk, static_argnums=(5, 6))
    compiled = chunk.lower(state, data, key, 0, 1, 1, 1).compile()
    counts = (sum(map(np.size, jax.tree.leaves(x))) for x in (state.params, state.batch_stats))
    return Traffic(collectives_in(compiled), *counts)
