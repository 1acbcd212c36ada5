"""Time our convolution for a CPU: layer by layer, and in a model that uses `nn.Conv`."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from harness import median_times, run_parts, show, show_race
from hotloop.measure.flops import matmul_rate
from hotloop.vision.cpu_kernel import calls, library
from hotloop.vision.network import Network
from peers.image_peers import NativeCNN

TURNS = 20
# Batch, side, input channels, output channels, kernel's side, stride.
LAYERS = {
    "ResNet-20, stage 1": (64, 28, 16, 16, 3, 1),
    "ResNet-20, strided": (64, 28, 16, 32, 3, 2),
    "ResNet-20, stage 3": (64, 7, 64, 64, 3, 1),
    "CNN, second": (128, 14, 32, 64, 3, 1),
    "ResNet-18, stem": (16, 224, 3, 64, 7, 2),
    "ResNet-18, stage 1": (16, 56, 64, 64, 3, 1),
    "ResNet-18, strided": (16, 28, 128, 256, 3, 2),
    "ResNet-18, stage 4": (16, 7, 512, 512, 3, 1),
}


def layers(args: argparse.Namespace) -> None:
    if not library.instructions():
        return
    rows, peak, generator = [], matmul_rate("float32"), np.random.default_rng(0)
    for name, (batch, side, inputs, outputs, size, stride) in LAYERS.items():
        shapes = (batch, side, side, inputs), (size, size, inputs, outputs)
        geometry = calls.Geometry(*shapes, (stride, stride), ((size // 2, size // 2),) * 2)
        images, kernel, grad = (
            jax.device_put(generator.standard_normal(shape, np.float32))
            for shape in (*shapes, geometry.output)
        )
        passes = {
            calls.output_of: (images, kernel),
            calls.kernel_gradient: (images, grad),
            calls.images_gradient: (kernel, grad),
        }
        rivals = {
            call.__name__: _in_a_loop(partial(call, geometry=geometry), *arrays)
            for call, arrays in passes.items()
        }
        flops = TURNS * 2 * math.prod(geometry.output) * math.prod(geometry.kernel[:3])
        shares = [f"{flops / s / peak:.0%}" for s in median_times(rivals, args.rounds).values()]
        rows.append([name, "Winograd" if geometry.suits_winograd else "direct", *shares])
    title = f"With {library.instructions()}, as shares of a product's {peak / 1e9:.0f} GFLOP/s"
    show(title, rows, ["layer", "method", "output", "kernel's gradient", "input's gradient"])


def own_model(args: argparse.Namespace) -> None:
    """A user's CNN with `nn.Conv`: as the recipes run it, and as it is written."""
    images = np.random.default_rng(0).integers(0, 256, (128, 28, 28, 1), np.uint8)
    module, steps = NativeCNN(10), 2
    variables = jax.jit(module.init)(jax.random.key(0), images)

    def descent(apply: Callable[..., Any], scan: bool) -> Callable[[], Any]:
        def step(_: Any, variables: Any, images: jax.Array) -> Any:
            grads = jax.grad(lambda v: jax.nn.logsumexp(apply(v, images), axis=1).mean())(variables)
            return jax.tree.map(lambda x, g: x - 1e-6 * g, variables, grads)

        if scan:
            loop = jax.jit(lambda v, x: jax.lax.fori_loop(0, steps, partial(step, images=x), v))
            return lambda: jax.block_until_ready(loop(variables, images))
        one = jax.jit(partial(step, None))
        return lambda: jax.block_until_ready([one(variables, images) for _ in range(steps)])

    rivals = {
        "scan": descent(Network(NativeCNN, 10, images.shape[1:]).apply, scan=True),
        "as written, jit": descent(module.apply, scan=False),
        "as written, scan": descent(module.apply, scan=True),
    }
    show_race("Flax's MNIST network, batch 128", rivals, args.rounds, steps)


def _in_a_loop(call: Callable[..., jax.Array], *arrays: jax.Array) -> Callable[[], Any]:
    """As in a scan, which keeps its memory. Each turn feeds the next, so that none is skipped."""

    @jax.jit
    def turns(first: jax.Array, second: jax.Array) -> Any:
        def turn(_: int, carry: Any) -> Any:
            result = call(carry[0], second)
            return carry[0].at[0, 0, 0, 0].add(0 * result[0, 0, 0, 0]), result

        blank = jax.numpy.zeros_like(jax.eval_shape(call, first, second))
        return jax.lax.fori_loop(0, TURNS, turn, (first, blank))

    return lambda: jax.block_until_ready(turns(*arrays))


if __name__ == "__main__":
    run_parts(__doc__, {"layers": layers, "own": own_model}, 3)
