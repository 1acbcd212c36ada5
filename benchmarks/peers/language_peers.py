"""The language model's work as people do it without hotloop, for the benchmark to race.

`usual_nnx` and `pytorch` return a call that takes `steps` clipped AdamW steps on random windows.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from peers.torch_loops import Way, training


def usual_nnx(
    step: Any, state: Any, text: Any, cfg: Any, steps: int, *, cached: bool
) -> Callable[[], Any]:
    """The recipe's own step and objects under `nnx.jit`, fed from NumPy, with nothing read back."""
    generator, offsets = np.random.default_rng(0), np.arange(cfg.context + 1)
    key = jax.random.key(0)

    @nnx.jit
    def train_step(model: Any, optimizer: Any, batch: jax.Array) -> Any:
        return step(type(state)(model, optimizer), batch, key)[1]

    bind: Any = nnx.cached_partial if cached else partial
    bound = bind(train_step, *nnx.clone(state))

    def run() -> Any:
        for _ in range(steps):
            starts = generator.integers(len(text) - cfg.context, size=(cfg.batch_size, 1))
            metrics = bound(text[starts + offsets].astype(np.int32))
        return metrics

    return run


def torch_twin(model: Any, cfg: Any, device: str) -> tuple[list[Any], Callable[[Any], Any]]:
    """A Llama's weights as tensors, and its function of them, with fused attention."""
    import torch
    from torch.nn import functional

    weights = {
        jax.tree_util.keystr(path[:-2], simple=True, separator="."): torch.tensor(
            np.asarray(x), device=device, requires_grad=True
        )
        for path, x in jax.tree.leaves_with_path(model)
    }
    channels, kv_heads = cfg.width // cfg.heads, cfg.kv_heads or cfg.heads
    rates = cfg.rope_base ** -(torch.arange(0, channels, 2, device=device) / channels)
    angles = torch.arange(cfg.context, device=device)[:, None] * rates
    cos, sin = angles.cos(), angles.sin()

    def norm(x: Any, name: str) -> Any:
        return functional.rms_norm(x, [cfg.width], weights[name], eps=cfg.norm_epsilon)

    def rotated(x: Any) -> Any:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def forward(tokens: Any) -> Any:
        x = functional.embedding(tokens, weights["embed"])
        for block in (f"blocks.{number}." for number in range(cfg.layers)):
            qkv = norm(x, block + "norm1") @ weights[block + "qkv"]
            qkv = qkv.view(*tokens.shape, -1, channels).transpose(1, 2)
            q, k, v = qkv.split([cfg.heads, kv_heads, kv_heads], 1)
            mixed = functional.scaled_dot_product_attention(
                rotated(q), rotated(k), v, is_causal=True, enable_gqa=kv_heads < cfg.heads
            )
            x = x + mixed.transpose(1, 2).reshape(x.shape) @ weights[block + "out"]
            y = norm(x, block + "norm2")
            hidden = functional.silu(y @ weights[block + "gate"]) * (y @ weights[block + "up"])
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

    def clip(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(weights, cfg.clip, foreach=True)

    optimizer.register_step_pre_hook(clip)
    windows = torch.tensor(text, device=device).long().unfold(0, cfg.context + 1, 1)

    def loss_fn(starts: Any) -> Any:
        batch = windows[starts]
        with torch.autocast(device, torch.bfloat16, cfg.precision == "bfloat16", False):
            logits = forward(batch[:, :-1]).flatten(0, 1)
            return torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())

    draw = partial(torch.randint, len(windows), [cfg.batch_size], device=device)
    take_steps = training(loss_fn, optimizer, (draw() for _ in itertools.count()), steps, way)

    def run() -> Any:
        torch.set_num_threads(threads)
        return take_steps()

    return run


def transformers_writing(name: str, prompt: Any, length: int, dtype: str) -> Callable[[], Any]:
    """A call that samples `length` tokens with `generate`, and its cache of keys and values."""
    import torch
    from transformers import AutoModelForCausalLM

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    tokens = torch.tensor(prompt, device=device).long()[None]
    lengths = {"min_new_tokens": length, "max_new_tokens": length}
    generate = partial(
        model.to(device).generate, do_sample=True, top_k=0, pad_token_id=0, **lengths
    )
    return lambda: generate(tokens, attention_mask=torch.ones_like(tokens)).tolist()
