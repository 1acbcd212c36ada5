"""The image recipe's training as people write it without hotloop, for the benchmark to race.

Each function returns a call that takes `steps` AdamW steps on shuffled batches.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState
from numpy.typing import NDArray

from hotloop.vision.data import Examples
from hotloop.vision.models import CNN
from peers.torch_loops import Way, on_device, shuffled, training


class NativeCNN(CNN):
    """The same network, with `nn.Conv` as it comes."""

    @nn.compact
    def __call__(self, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
        x = images / 127.5 - 1
        for channels in self.channels:
            x = nn.avg_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), strides=(2, 2))
        return nn.Dense(self.classes)(nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1))))


def usual_flax(model: Any, train: Examples, batch_size: int, steps: int) -> Callable[[], Any]:
    """A jitted step that donates its state, fed from the host, with no metric read back."""
    if isinstance(model, CNN):
        model = NativeCNN(model.classes, model.channels, width=model.width)
    params = model.init(jax.random.key(0), train.images[:1])
    create: Any = TrainState.create
    state = create(apply_fn=model.apply, params=params, tx=optax.adamw(1e-3))
    batches = shuffled_rows(len(train.labels), batch_size)

    def step(state: Any, batch: Examples) -> tuple[Any, jax.Array]:
        def loss_fn(params: Any) -> Any:
            logits = state.apply_fn(params, batch.images)
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()

        loss, grads = jax.value_and_grad(loss_fn)(state.params)
        return state.apply_gradients(grads=grads), loss

    jitted = jax.jit(step, donate_argnames="state")

    def run() -> Any:
        nonlocal state
        for rows in itertools.islice(batches, steps):
            state, _ = jitted(state, train.take(rows))
        return state

    return run


def pytorch(
    model: Any, train: Examples, batch_size: int, steps: int, way: Way, threads: int = 1
) -> Callable[[], Any]:
    """Channels-last, with fused AdamW."""
    import torch

    images, labels = on_device(train)
    layers: list[Any] = []
    for channels in getattr(model, "channels", ()):
        layers += [torch.nn.LazyConv2d(channels, 3, padding=1), torch.nn.ReLU(inplace=True)]
        layers += [torch.nn.AvgPool2d(2)]
    layers.append(torch.nn.Flatten())
    for width in [model.width] if isinstance(model, CNN) else model.widths:
        layers += [torch.nn.LazyLinear(width), torch.nn.ReLU(inplace=True)]
    network: Any = torch.nn.Sequential(*layers, torch.nn.LazyLinear(model.classes))
    network.to(images.device)(images[:1])  # gives the lazy layers their shapes
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True, capturable=way.captured)

    def loss_fn(rows: Any) -> Any:
        return torch.nn.functional.cross_entropy(network(images[rows]), labels[rows])

    take_steps = training(loss_fn, optimizer, shuffled(labels, batch_size), steps, way)

    def run() -> Any:
        torch.set_num_threads(threads)
        return take_steps()

    return run


def shuffled_rows(count: int, batch_size: int) -> Iterator[NDArray[np.int64]]:
    generator = np.random.default_rng(0)
    while True:
        yield from generator.permutation(count)[: count - count % batch_size].reshape(
            -1, batch_size
        )
