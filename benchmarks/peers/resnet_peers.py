"""ResNets as people write them without hotloop, for the benchmark to race.

Each function returns a call that takes `steps` steps. No peer augments.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from hotloop.vision.data import Examples
from peers.image_peers import shuffled_rows
from peers.torch_loops import Way, on_device, shuffled, training


def _widths(depth: int) -> list[int]:
    return [width for width in (16, 32, 64) for _ in range(depth // 6)]


class PlainResNet(nn.Module):
    depth: int
    dtype: Any

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        conv = partial(nn.Conv, kernel_size=(3, 3), padding=1, use_bias=False, dtype=self.dtype)
        norm = partial(nn.BatchNorm, use_running_average=False, dtype=self.dtype)
        x = nn.relu(norm()(conv(16)(images / 127.5 - 1)))
        for width in _widths(self.depth):
            stride = width // x.shape[-1]
            y = norm()(conv(width)(nn.relu(norm()(conv(width, strides=stride)(x)))))
            x = jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, width - x.shape[-1])])
            x = nn.relu(x + y)
        return nn.Dense(10)(x.mean((1, 2)))


def usual_flax(
    depth: int, precision: str, train: Examples, batch_size: int, steps: int
) -> Callable[[], Any]:
    """A jitted step that donates its state, fed from the host, with no metric read back."""
    model, optimizer = PlainResNet(depth, precision), optax.sgd(0.1, 0.9, nesterov=True)
    variables = jax.jit(model.init)(jax.random.key(0), train.images[:1])
    state = variables["params"], variables["batch_stats"], optimizer.init(variables["params"])
    batches = shuffled_rows(len(train.labels), batch_size)

    @partial(jax.jit, donate_argnames="state")
    def step(state: Any, batch: Examples) -> Any:
        params, stats, opt_state = state

        def loss_fn(params: Any) -> Any:
            variables = {"params": params, "batch_stats": stats}
            logits, changed = model.apply(variables, batch.images, mutable="batch_stats")
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return losses.mean(), changed["batch_stats"]

        grads, stats = jax.grad(loss_fn, has_aux=True)(params)
        updates, opt_state = optimizer.update(grads, opt_state)
        return optax.apply_updates(params, updates), stats, opt_state

    def run() -> Any:
        nonlocal state
        for rows in itertools.islice(batches, steps):
            state = step(state, train.take(rows))
        return state

    return run


def pytorch(
    depth: int, precision: str, train: Examples, batch_size: int, steps: int, way: Way
) -> Callable[[], Any]:
    """Channels-last, with a fused optimizer."""
    import torch
    from torch.nn import BatchNorm2d, Conv2d, functional

    images, labels = on_device(train)
    device = images.device.type

    def layer(inputs: int, outputs: int, stride: int = 1) -> Any:
        conv = Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        return torch.nn.Sequential(conv, BatchNorm2d(outputs))

    pairs = list(itertools.pairwise([16, *_widths(depth)]))
    stem, head = layer(images.shape[1], 16), torch.nn.Linear(64, 10)
    firsts, seconds = [layer(a, b, b // a) for a, b in pairs], [layer(b, b) for _, b in pairs]
    network: Any = torch.nn.ModuleList([stem, *firsts, *seconds, head])
    network.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, nesterov=True, fused=True)

    def loss_fn(rows: Any) -> Any:
        x, y = images[rows].contiguous(memory_format=torch.channels_last), labels[rows]
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16", cache_enabled=False):
            x = stem(x).relu_()
            for (a, b), first, second in zip(pairs, firsts, seconds, strict=True):
                shortcut = x if a == b else functional.pad(x[..., ::2, ::2], (0, 0, 0, 0, 0, a))
                x = (second(first(x).relu_()) + shortcut).relu_()
            return functional.cross_entropy(head(x.mean((2, 3))), y)

    return training(loss_fn, optimizer, shuffled(labels, batch_size), steps, way)


def pytorch_resnet18(train: Examples, batch_size: int, steps: int, way: Way) -> Callable[[], Any]:
    """ImageNet's, in float32, channels-last and with fused AdamW."""
    import torch
    from torch.nn import BatchNorm2d, Conv2d, Identity, Sequential, functional

    def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        conv = Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return Sequential(conv, BatchNorm2d(outputs))

    images, labels = on_device(train)
    stem, head = layer(3, 64, 7, 2), torch.nn.Linear(512, 10)
    blocks = [
        (layer(a, b, 3, b // a), layer(b, b, 3), Identity() if a == b else layer(a, b, 1, 2))
        for a, b in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])
    ]
    network: Any = torch.nn.ModuleList([stem, *itertools.chain(*blocks), head])
    network.to(images.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True, capturable=way.captured)

    def loss_fn(rows: Any) -> Any:
        x = images[rows].contiguous(memory_format=torch.channels_last)
        x = functional.max_pool2d(stem(x).relu_(), 3, 2, 1)
        for first, second, shortcut in blocks:
            x = (second(first(x).relu_()) + shortcut(x)).relu_()
        return functional.cross_entropy(head(x.mean((2, 3))), labels[rows])

    return training(loss_fn, optimizer, shuffled(labels, batch_size), steps, way)
