"""Train or fine-tune a transformer on text, and read what it writes as it learns.

python recipes/language_model.py loop=scan
python recipes/language_model.py experiment=text_fast input=book.txt 'prompt=Once'
python recipes/language_model.py pretrained=HuggingFaceTB/SmolLM2-135M input=stories.jsonl
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, NamedTuple, Self

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import ArrayLike
from pydantic import BaseModel, Field, model_validator

from hotloop.inputs import Count, Fraction, Positive
from hotloop.launch import Factory, TrainingConfig, recipe
from hotloop.loop import Loop, per_example
from hotloop.optimizing import checked, require_equal_parts
from hotloop.run import Recorder, Start, Task, save_model
from hotloop.sharding import fully_sharded, shard
from hotloop.text import (
    NGRAM_ROWS,
    PADDING,
    Cache,
    Corpus,
    Data,
    TextSettings,
    Throughput,
    causal_attention,
    generate,
    in_parts,
    load_pretrained,
    ngram_rows,
    rate_schedule,
)

Metrics = dict[str, jax.Array]


class Architecture(BaseModel):
    layers: Annotated[int, Field(ge=1, le=256)]
    width: Count
    heads: Count
    kv_heads: Count | None
    hidden: Count | None
    perceptron: Literal["swiglu", "squared_relu", "relu"]
    positions: Literal["rotary", "learned"]
    rope_base: Positive
    norm_epsilon: Positive
    tied: bool
    ngrams: Annotated[int, Field(ge=1, le=8)]

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        if self.kv_heads and self.heads % self.kv_heads:
            raise ValueError(f"heads={self.heads} must be a multiple of kv_heads={self.kv_heads}")
        return self


class Config(Architecture, TextSettings, TrainingConfig):
    dropout: Fraction
    optimizer: Factory[optax.GradientTransformation]
    warmup: Fraction
    cooldown: Annotated[float, Field(ge=0, le=1)] | None
    clip: Positive | None
    accumulate: Count
    precision: Literal["float32", "bfloat16"]
    remat: bool
    sharding: Literal["replicated", "fsdp"]
    objective: Literal["valid_loss", "bits_per_byte"] = "valid_loss"

    data_keys = ("input", "valid_input", "tokenizer", "pretrained")  # a resume may move these files
    may_change = (*TextSettings.sample_keys, "stream", "accumulate", "remat", "sharding")
    model_keys = (*Architecture.model_fields, "context", "tokenizer", "vocabulary")  # from `init`
    tunable_keys = ("context",)
    size_keys = ("context", "layers", "width")


def rotated(x: jax.Array, places: jax.Array, base: float) -> jax.Array:
    """Turn pairs of channels by angles that grow with the place, so products see only distances."""
    pairs = x.shape[-1] // 2
    angles = places[:, None, None] * base ** (-jnp.arange(pairs) / pairs)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b, unpaired = jnp.split(x, [pairs, 2 * pairs], axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin, unpaired], -1).astype(x.dtype)


class Block(nnx.Module):
    """Its weights are float32, and its products are computed in `cfg.precision`."""

    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        self.heads = cfg.heads
        self.kv_heads = cfg.kv_heads or cfg.heads
        self.channels = cfg.width // cfg.heads
        self.rope_base = cfg.rope_base if cfg.positions == "rotary" else None
        self.perceptron = cfg.perceptron
        is_gated = cfg.perceptron == "swiglu"
        hidden = cfg.hidden or (3 if is_gated else 4) * cfg.width

        linear = partial(nnx.Linear, use_bias=False, dtype=cfg.precision, rngs=rngs)
        zeros = nnx.initializers.zeros  # for the last matrices: a block begins by adding nothing
        self.norm1 = nnx.RMSNorm(cfg.width, epsilon=cfg.norm_epsilon, rngs=rngs)
        self.qkv = linear(cfg.width, cfg.width + 2 * self.kv_heads * self.channels)
        self.out = linear(cfg.width, cfg.width, kernel_init=zeros)
        self.norm2 = nnx.RMSNorm(cfg.width, epsilon=cfg.norm_epsilon, rngs=rngs)
        self.up = linear(cfg.width, hidden)
        if is_gated:
            self.gate = linear(cfg.width, hidden)
        self.down = linear(hidden, cfg.width, kernel_init=zeros)
        self.dropout = nnx.Dropout(cfg.dropout)

    def __call__(
        self, x: jax.Array, places: jax.Array, keys: list[jax.Array | None], cache: Cache | None
    ) -> jax.Array:
        dropout = partial(self.dropout, deterministic=keys[0] is None)
        x += dropout(self.attend(self.norm1(x), places, cache), rngs=keys[0])
        return x + dropout(self.perceive(self.norm2(x)), rngs=keys[1])

    def attend(self, x: jax.Array, places: jax.Array, cache: Cache | None) -> jax.Array:
        qkv = self.qkv(x).reshape(-1, len(places), self.heads + 2 * self.kv_heads, self.channels)
        q, k, v = jnp.split(qkv, [self.heads, self.heads + self.kv_heads], axis=2)
        if self.rope_base:
            q = rotated(q, places, self.rope_base)
            k = rotated(k, places, self.rope_base)
        mixed = cache.attend(q, k, v) if cache else causal_attention(q, k, v)
        return self.out(mixed.reshape(x.shape))

    def perceive(self, x: jax.Array) -> jax.Array:
        if self.perceptron == "swiglu":
            return self.down(nnx.silu(self.gate(x)) * self.up(x))
        hidden = nnx.relu(self.up(x))
        return self.down(hidden**2 if self.perceptron == "squared_relu" else hidden)


class Transformer(nnx.Module):
    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        self.precision = cfg.precision
        self.remat = cfg.remat
        self.longest_ngram = cfg.ngrams
        vocabulary = cfg.vocabulary_size
        zeros = nnx.initializers.zeros
        self.embed = nnx.Embed(vocabulary, cfg.width, rngs=rngs)
        if cfg.positions == "learned":
            self.places = nnx.Embed(cfg.context, cfg.width, rngs=rngs)
        if cfg.ngrams > 1:
            rows = (cfg.ngrams - 1) * NGRAM_ROWS
            self.ngrams = nnx.Embed(rows, cfg.width, embedding_init=zeros, rngs=rngs)
        self.blocks = nnx.List([Block(cfg, rngs) for _ in range(cfg.layers)])
        self.norm = nnx.RMSNorm(cfg.width, epsilon=cfg.norm_epsilon, rngs=rngs)
        if not cfg.tied:
            self.head = nnx.Linear(
                cfg.width, vocabulary, use_bias=False, kernel_init=zeros, rngs=rngs
            )

    def __call__(
        self, tokens: jax.Array, key: jax.Array | None = None, cache: Cache | None = None
    ) -> jax.Array:
        """From tokens [batch, place], logits for the next at each place. `key` is for dropout."""
        places = jnp.arange(tokens.shape[1]) + (cache.start if cache else 0)
        x = self.embed(tokens)
        if hasattr(self, "places"):
            x += self.places(places)
        if hasattr(self, "ngrams"):  # they teach spelling far sooner than attention does
            x += self.ngrams(ngram_rows(tokens, self.longest_ngram, cache)).sum(2)
        x = x.reshape(tokens.size, -1)  # a row for each token, which a CPU multiplies fastest

        def through(x: jax.Array, numbered: tuple[ArrayLike, Block]) -> tuple[jax.Array, None]:
            number, block = numbered
            keys = [key if key is None else jax.random.fold_in(key, 2 * number + n) for n in (0, 1)]
            return block(x if cache else shard(x), places, keys, cache), None

        if self.remat and not cache:
            # Only each block's input is stored. Outside a scan, XLA may recompute all at once.
            stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *self.blocks)
            x, _ = jax.lax.scan(jax.checkpoint(through), x, (jnp.arange(len(self.blocks)), stacked))
        else:
            for numbered in enumerate(self.blocks):
                x, _ = through(x, numbered)

        head = self.head.kernel[...] if hasattr(self, "head") else self.embed.embedding[...].T
        logits = self.norm(x).astype(self.precision) @ head.astype(self.precision)
        return logits.astype(jnp.float32).reshape(*tokens.shape, -1)


class State(NamedTuple):
    model: Transformer
    optimizer: nnx.Optimizer[Transformer]


def token_losses(model: Transformer, batch: jax.Array, key: jax.Array | None = None) -> jax.Array:
    logits = model(batch[:, :-1], key)
    # A mask, as an index would make XLA store the float32 logits, and scatter their gradient.
    is_target = batch[:, 1:, None] == jnp.arange(logits.shape[-1])
    return nnx.logsumexp(logits, axis=-1) - logits.sum(-1, where=is_target)


def loss_fn(model: Transformer, batch: jax.Array, key: jax.Array) -> jax.Array:
    return token_losses(model, batch, key).mean()


def train_step(
    state: State,
    batch: jax.Array,
    key: jax.Array,
    *,
    parts: int,
    clip: float | None,
    rate: optax.Schedule,
    placed: Callable[[State], State],
) -> tuple[State, Metrics]:
    model, optimizer = state
    loss, grads = in_parts(jax.value_and_grad(loss_fn), parts)(model, batch, key)
    grad_norm = optax.tree.norm(grads)
    if clip:
        grads = optax.tree.scale(jnp.minimum(clip / grad_norm, 1), grads)
    metrics = {"loss": loss, "grad_norm": grad_norm, "lr": rate(optimizer.step[...])}

    def loss_at(params: nnx.State[str, jax.Array]) -> jax.Array:
        return loss_fn(nnx.merge(nnx.graphdef(model), params), batch, key)

    # In place, as NNX does. A line search needs the loss and its function; the others ignore both.
    optimizer.update(model, grads, value=loss, value_fn=loss_at)
    return placed(state), metrics


def evaluate(state: State, data: Data, *, size: int) -> Metrics:
    if data.valid is None:
        return {}
    losses = per_example(partial(token_losses, state.model), data.valid, size)
    return {"valid_loss": losses.mean(where=data.valid[:, 1:] != PADDING)}


def build(cfg: Config) -> Task:
    require_equal_parts(cfg.batch_size, cfg.accumulate, cfg.mesh)
    corpus = Corpus(cfg, cfg.batch_size, cfg.mesh, cfg.can_stream)
    placed = partial(fully_sharded, mesh=cfg.mesh if cfg.sharding == "fsdp" else None)

    def rate_for(cfg: Config) -> optax.Schedule:
        return rate_schedule(cfg.lr, cfg.steps, cfg.warmup, cfg.cooldown)

    def start(cfg: Config) -> Start:
        """A sweep calls it with each member's config."""
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        tx = checked(cfg.optimizer(lr=rate_for(cfg), weight_decay=cfg.weight_decay))

        @jax.jit
        def init(key: jax.Array, model: Transformer | None) -> State:
            model = model or Transformer(cfg, nnx.Rngs(key))
            return placed(State(model, nnx.Optimizer(model, tx, wrt=nnx.Param)))

        pretrained = None
        if cfg.pretrained:
            shapes = jax.eval_shape(lambda: Transformer(cfg, nnx.Rngs(0)))
            pretrained = placed(load_pretrained(shapes, cfg.pretrained))
        return Start(init(init_key, pretrained), corpus.data(key), key)

    def finish(run: Recorder) -> None:
        run.store(lambda state, folder: save_model(state.model, folder, (1, min(cfg.context, 8))))
        run.store(lambda state, folder: corpus.tokenizer.save(folder))
        size = sum(x.size for x in jax.tree.leaves(run.last.state.model))
        run.finish({"parameters": size, **corpus.scores(run.last.report)})

    step = partial(
        train_step, parts=cfg.accumulate, clip=cfg.clip, rate=rate_for(cfg), placed=placed
    )
    report = partial(evaluate, size=cfg.batch_size // cfg.accumulate)
    loop = Loop(step, corpus.sample, report=report, **dict(cfg.loop))
    return Task(loop, start, finish, source=corpus, weights=["model"])


@recipe(Config, build, config_path="../conf", config_name="language_model")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, task.source)  # step 0, unless this is a resume
    throughput = Throughput(state.model, cfg)
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            run.note(**throughput.since_last(chunk.timing))
            if cfg.sample_length and chunk.state:  # of a whole run, only the last chunk has one
                run.note(sample=generate(chunk.state.model, cfg, task.source.tokenizer))
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
