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


def torch_eager(
    model: Any, train: Examples, batch_size: int, steps: int, threads: int
) -> Callable[[], Any]:
    import torch

    step, batches = _torch_training(model, train, batch_size, capturable=False)

    def run() -> Any:
        torch.set_num_threads(threads)
        for rows in itertools.islice(batches, steps):
            loss = step(rows)
        return loss.item()  # waits for a GPU

    return run


def torch_graph(model: Any, train: Examples, batch_size: int, steps: int) -> Callable[[], Any]:
    """The same step, recorded as a CUDA graph: PyTorch's own cure for dispatch."""
    import torch

    step, batches = _torch_training(model, train, batch_size, capturable=True)
    rows, graph = next(batches).clone(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # recording needs a warm-up on a side stream
        for _ in range(3):
            step(rows)
    with torch.cuda.graph(graph):
        loss = step(rows)

    def run() -> Any:
        for batch in itertools.islice(batches, steps):
            rows.copy_(batch)
            graph.replay()
        return loss.item()

    run.owns = step  # type: ignore[attr-defined]  # the graph holds only the tensors' addresses
    return run


def _torch_training(
    model: Any, train: Examples, batch_size: int, capturable: bool
) -> tuple[Callable[[Any], Any], Iterator[Any]]:
    """Channels-last, fused AdamW, float data and shuffling on the device, and no DataLoader."""
    import torch

    torch.set_flush_denormal(True)  # as XLA does on a CPU
    torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does on a GPU
    torch.backends.cudnn.benchmark = True
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    images = (torch.tensor(train.images, device=device) / 127.5 - 1).permute(0, 3, 1, 2)
    labels = torch.tensor(train.labels, device=device).long()

    layers: list[Any] = []
    for channels in getattr(model, "channels", ()):
        layers += [torch.nn.LazyConv2d(channels, 3, padding=1), torch.nn.ReLU(inplace=True)]
        layers += [torch.nn.AvgPool2d(2)]
    layers.append(torch.nn.Flatten())
    for width in [model.width] if isinstance(model, CNN) else model.widths:
        layers += [torch.nn.LazyLinear(width), torch.nn.ReLU(inplace=True)]
    network: Any = torch.nn.Sequential(*layers, torch.nn.LazyLinear(model.classes)).to(device)
    network(images[:1])  # gives the lazy layers their shapes
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True, capturable=capturable)

    def step(rows: Any) -> Any:
        optimizer.zero_grad()
        loss: Any = torch.nn.functional.cross_entropy(network(images[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    def batches() -> Iterator[Any]:
        used = len(labels) - len(labels) % batch_size
        while True:
            yield from torch.randperm(len(labels), device=device)[:used].view(-1, batch_size)

    return step, batches()


def shuffled_rows(count: int, batch_size: int) -> Iterator[NDArray[np.int64]]:
    generator = np.random.default_rng(0)
    while True:
        yield from generator.permutation(count)[: count - count % batch_size].reshape(
            -1, batch_size
        )
