"""The language model's training as people write it without hotloop, for the benchmark to race.

`usual_nnx` and `pytorch` return a call that takes `steps` AdamW steps on random windows.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from peers.torch_loops import Way, training


def usual_nnx(state: Any, text: Any, cfg: Any, steps: int, *, cached: bool) -> Callable[[], Any]:
    """The recipe's own objects under `nnx.jit`, fed from NumPy, with no metric read back."""
    model, optimizer = nnx.clone(state)
    generator, offsets = np.random.default_rng(0), np.arange(cfg.context + 1)

    @nnx.jit
    def train_step(model: Any, optimizer: Any, batch: jax.Array) -> jax.Array:
        def loss_fn(model: Any) -> jax.Array:
            logits = model(batch[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

        loss, grads = nnx.value_and_grad(loss_fn)(model)
        optimizer.update(model, grads)
        return loss

    bind: Any = nnx.cached_partial if cached else partial
    step = bind(train_step, model, optimizer)

    def run() -> Any:
        for _ in range(steps):
            starts = generator.integers(len(text) - cfg.context, size=(cfg.batch_size, 1))
            loss = step(text[starts + offsets].astype(np.int32))
        return loss

    return run


def torch_twin(model: Any, cfg: Any, device: str) -> tuple[list[Any], Callable[[Any], Any]]:
    """The model's weights as tensors, and its function of them, with fused attention."""
    import torch
    from torch.nn import functional

    weights = {
        jax.tree_util.keystr(path[:-2], simple=True, separator="."): torch.tensor(
            np.asarray(x), device=device, requires_grad=True
        )
        for path, x in jax.tree.leaves_with_path(model)
    }

    def norm(x: Any, name: str) -> Any:
        return functional.rms_norm(x, [cfg.width], weights[name], eps=1e-6)

    def forward(tokens: Any) -> Any:
        x = functional.embedding(tokens, weights["embed"]) + weights["places"]
        for block in (f"blocks.{number}." for number in range(cfg.layers)):
            qkv = norm(x, block + "norm1") @ weights[block + "qkv"]
            q, k, v = qkv.view(*tokens.shape, 3, cfg.heads, -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mixed.transpose(1, 2).reshape(x.shape) @ weights[block + "out"]
            hidden = (norm(x, block + "norm2") @ weights[block + "up"]).relu()
            x = x + hidden @ weights[block + "down"]
        return functional.linear(norm(x, "norm"), weights["embed"])

    return list(weights.values()), forward


def pytorch(
    model: Any, text: Any, cfg: Any, steps: int, way: Way, threads: int = 1
) -> Callable[[], Any]:
    """With fused AdamW, and the text in a tensor: no DataLoader stands in the way."""
    import torch

    torch.set_flush_denormal(True)  # as XLA does on a CPU
    torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does on a GPU
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    weights, forward = torch_twin(model, cfg, device)
    optimizer = torch.optim.AdamW(weights, 1e-3, fused=True, capturable=way.captured)
    windows = torch.tensor(text, device=device).long().unfold(0, cfg.context + 1, 1)

    def loss_fn(starts: Any) -> Any:
        batch = windows[starts]
        logits = forward(batch[:, :-1]).flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())

    draw = partial(torch.randint, len(windows), [cfg.batch_size], device=device)
    take_steps = training(loss_fn, optimizer, (draw() for _ in itertools.count()), steps, way)

    def run() -> Any:
        torch.set_num_threads(threads)
        return take_steps()

    return run
