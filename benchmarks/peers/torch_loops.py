"""PyTorch's ways to repeat a training step, at their best settings, on the device that JAX has."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from hotloop.vision.data import Examples


class Way(NamedTuple):
    compiled: bool = False  # the loss and its gradient, by torch.compile
    captured: bool = False  # the whole step, optimizer included, as one CUDA graph


def ways(wanted: Sequence[str]) -> dict[str, Way]:
    """Those that can run here, by their names in a table. `wanted` has the names' first words."""
    found = {"PyTorch eager": Way()}
    if jax.default_backend() == "gpu":
        found["PyTorch, CUDA graph"] = Way(captured=True)
        found["torch.compile, CUDA graph"] = Way(compiled=True, captured=True)
    else:
        found["torch.compile"] = Way(compiled=True)
    installed = importlib.util.find_spec("torch")
    return {
        name: way for name, way in found.items() if installed and name.startswith(tuple(wanted))
    }


def on_device(train: Examples) -> tuple[Any, Any]:
    """Float images, channels-last, and their labels: no DataLoader stands in the way."""
    import torch

    torch.set_flush_denormal(True)  # as XLA does on a CPU
    torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does on a GPU
    torch.backends.cudnn.benchmark = True
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    images = (torch.tensor(train.images, device=device) / 127.5 - 1).permute(0, 3, 1, 2)
    return images, torch.tensor(train.labels, device=device).long()


def training(
    loss_fn: Callable[[Any], Any], optimizer: Any, batches: Iterator[Any], steps: int, way: Way
) -> Callable[[], Any]:
    """A call that takes `steps` steps. `loss_fn` takes a batch's rows."""
    import torch

    forward = torch.compile(loss_fn, dynamic=False) if way.compiled else loss_fn

    def plain_step(rows: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(rows)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = _Captured(plain_step, next(batches)) if way.captured else plain_step

    def run() -> Any:
        for rows in itertools.islice(batches, steps):
            loss = step(rows)
        return loss.item()  # waits for a GPU

    return run


def shuffled(labels: Any, batch_size: int) -> Iterator[Any]:
    import torch

    used = len(labels) - len(labels) % batch_size
    while True:
        yield from torch.randperm(len(labels), device=labels.device)[:used].view(-1, batch_size)


class _Captured:
    def __init__(self, step: Callable[[Any], Any], rows: Any) -> None:
        import torch

        self._step = step  # keeps its tensors alive, as the graph holds only their addresses
        self._rows, self._graph = rows.clone(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # recording needs a warm-up on a side stream
            for _ in range(3):
                step(self._rows)
        with torch.cuda.graph(self._graph):
            self._loss = step(self._rows)

    def __call__(self, rows: Any) -> Any:
        self._rows.copy_(rows)
        self._graph.replay()
        return self._loss
