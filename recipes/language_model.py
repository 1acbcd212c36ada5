"""Train a small transformer on the bytes of a text, and read what it writes as it learns.

python recipes/language_model.py loop=scan
python recipes/language_model.py input=book.txt width=128 layers=4 context=128 'prompt=Once'
"""

import random
from functools import partial
from typing import Annotated, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from pydantic import Field

from hotloop.inputs import Count, Fraction, InputError, NonNegative
from hotloop.launch import TrainingConfig, recipe
from hotloop.loop import Loop, per_example
from hotloop.reading import read_utf8
from hotloop.run import Recorder, Start, Task, save_model
from hotloop.sharding import replicated, shard

VOCABULARY = 256  # a token is a byte
MOST_HELD_OUT = 2**16  # bytes

Data = dict[str, jax.Array]  # the bytes for "train", and for "valid"
Metrics = dict[str, jax.Array]


class Config(TrainingConfig):
    input: str | None
    context: Annotated[int, Field(ge=1, le=2**15)]
    layers: Annotated[int, Field(ge=1, le=256)]
    width: Count
    heads: Count
    dropout: Fraction
    prompt: str
    sample_length: Annotated[int, Field(ge=0, le=10**5)]
    temperature: NonNegative
    objective: Literal["valid_loss"] = "valid_loss"

    data_keys = ("input",)  # a resume may move the text
    may_change = ("prompt", "sample_length", "temperature")
    model_keys = ("context", "layers", "width", "heads")  # these come with `init`
    size_keys = model_keys


class Block(nnx.Module):
    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        self.context = cfg.context
        self.heads = cfg.heads
        self.norm1 = nnx.RMSNorm(cfg.width, rngs=rngs)
        self.norm2 = nnx.RMSNorm(cfg.width, rngs=rngs)
        self.qkv = nnx.Linear(cfg.width, 3 * cfg.width, use_bias=False, rngs=rngs)
        self.out = nnx.Linear(cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.up = nnx.Linear(cfg.width, 4 * cfg.width, use_bias=False, rngs=rngs)
        self.down = nnx.Linear(4 * cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.dropout = nnx.Dropout(cfg.dropout)

    def __call__(self, x: jax.Array, rngs: nnx.Rngs | None) -> jax.Array:
        dropout = partial(self.dropout, deterministic=rngs is None, rngs=rngs)
        x += dropout(self.attend(self.norm1(x)))
        hidden = nnx.relu(self.up(self.norm2(x)))
        return x + dropout(self.down(hidden))

    def attend(self, x: jax.Array) -> jax.Array:
        channels = x.shape[1] // self.heads
        qkv = self.qkv(x).reshape(-1, self.context, 3, self.heads, channels)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)  # each [batch, head, place, channel]
        is_past = jnp.tri(self.context)
        scores = jnp.where(is_past, q @ k.mT / channels**0.5, -jnp.inf)
        mixed = nnx.softmax(scores) @ v
        return self.out(mixed.swapaxes(1, 2).reshape(x.shape))


class Transformer(nnx.Module):
    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(VOCABULARY, cfg.width, rngs=rngs)
        self.places = nnx.Embed(cfg.context, cfg.width, rngs=rngs)
        self.blocks = nnx.List([Block(cfg, rngs) for _ in range(cfg.layers)])
        self.norm = nnx.RMSNorm(cfg.width, rngs=rngs)

    def __call__(self, tokens: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
        """From bytes [batch, context], logits for the next at each place. `rngs` is for dropout."""
        x = self.embed(tokens) + self.places.embedding[...]
        x = x.reshape(tokens.size, -1)  # a row for each byte, which a CPU multiplies fastest
        for block in self.blocks:
            x = block(x, rngs)
        logits = self.embed.attend(self.norm(x))
        return logits.reshape(*tokens.shape, VOCABULARY)


class State(NamedTuple):
    model: Transformer
    optimizer: nnx.Optimizer[Transformer]


def windows(text: jax.Array, starts: jax.Array, context: int) -> jax.Array:
    """Each has one byte more than the context, as the targets are the inputs shifted by one."""
    return text[starts[:, None] + jnp.arange(context + 1)].astype(jnp.int32)


def sample_batch(
    data: Data, key: jax.Array, step_number: jax.Array, *, size: int, context: int
) -> jax.Array:
    key = jax.random.fold_in(key, step_number)
    starts = jax.random.randint(key, [size], 0, len(data["train"]) - context)
    return shard(windows(data["train"], starts, context))


def token_losses(model: Transformer, batch: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
    logits = model(batch[:, :-1], rngs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:])


def loss_fn(model: Transformer, batch: jax.Array, key: jax.Array) -> jax.Array:
    return token_losses(model, batch, nnx.Rngs(key)).mean()


def train_step(state: State, batch: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
    loss, grads = nnx.value_and_grad(loss_fn)(state.model, batch, key)
    state.optimizer.update(state.model, grads)  # in place, as NNX does
    return state, {"loss": loss}


def evaluate(state: State, data: Data, *, size: int, context: int) -> Metrics:
    """The windows lie end to end, so each held-out byte counts once."""
    starts = jnp.arange(0, len(data["valid"]) - 1, context)
    examples = windows(data["valid"], starts, context)
    losses = per_example(partial(token_losses, state.model), examples, size)
    return {"valid_loss": losses.mean()}


@jax.jit
def continued(model: Transformer, prompt: jax.Array, noise: jax.Array) -> jax.Array:
    """The prompt, and a byte for each row of `noise`, all written in one scan."""
    context = model.places.num_embeddings

    def write(text: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        end, noise = inputs
        first = jnp.maximum(end - context, 0)
        window = text[None, first + jnp.arange(context)]
        logits = model(window)[0, end - first - 1]
        byte = jnp.uint8((logits + noise).argmax())  # with Gumbel noise, a draw from the softmax
        return text.at[end].set(byte), None

    ends = len(prompt) + jnp.arange(len(noise))
    text, _ = jax.lax.scan(write, jnp.pad(prompt, (0, len(noise))), (ends, noise))
    return text


def generate(model: Transformer, cfg: Config) -> str:
    """The prompt, at the start of a line, and `sample_length` bytes more."""
    prompt = np.frombuffer(f"\n{cfg.prompt}".encode(errors="surrogateescape"), np.uint8)
    noise = jax.random.gumbel(jax.random.key(cfg.seed), (cfg.sample_length, VOCABULARY))
    text = np.asarray(continued(model, prompt, cfg.temperature * noise))
    return text[1:].tobytes().decode(errors="replace")


def tales() -> bytes:
    """The built-in text. To end a line, a model must recall who began it."""
    animals = ("fox", "pig", "hen", "cat", "dog", "bee", "frog", "mole")
    verbs = ("met", "fed", "hid", "woke", "saw", "led")
    pick = random.Random(0).choice
    lines = []
    for _ in range(4000):
        hero = pick(animals)
        lines.append(f"A {hero} {pick(verbs)} a {pick(animals)}. Good {hero}!\n")
    return "".join(lines).encode()


def split_text(text: bytes, context: int) -> dict[str, np.ndarray]:
    """The last tenth is held out, cut to whole windows."""
    least = 10 * (context + 1)
    if len(text) < least:
        raise InputError(f"the text has {len(text):,} bytes; context={context} needs {least:,}")
    room = min(len(text) // 10, MOST_HELD_OUT)
    held_out = (room - 1) // context * context + 1
    tokens = np.frombuffer(text, np.uint8)
    return {"train": tokens[:-held_out], "valid": tokens[-held_out:]}


def build(cfg: Config) -> Task:
    if cfg.width % cfg.heads:
        raise InputError(f"width={cfg.width} must be a multiple of heads={cfg.heads}")
    text = tales() if cfg.input is None else read_utf8(cfg.input)
    data = replicated(split_text(text, cfg.context), cfg.mesh)

    @jax.jit
    def init_model(key: jax.Array) -> Transformer:
        return Transformer(cfg, nnx.Rngs(key))

    def start(cfg: Config) -> Start:
        """A sweep calls it with each member's config."""
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        model = init_model(init_key)
        lr = optax.warmup_cosine_decay_schedule(0, cfg.lr, cfg.steps // 20, cfg.steps)
        adamw = optax.adamw(lr, b2=0.99, weight_decay=cfg.weight_decay)
        optimizer = nnx.Optimizer(model, adamw, wrt=nnx.Param)
        return Start(State(model, optimizer), data, key)

    def finish(run: Recorder) -> None:
        run.store(lambda state, folder: save_model(state.model, folder, (1, cfg.context)))
        size = sum(x.size for x in jax.tree.leaves(run.last.state.model))
        loss = run.last.report["valid_loss"]
        run.finish({"parameters": size, "valid_loss": loss, "bits_per_byte": loss / np.log(2)})

    loop = Loop(
        train_step,
        partial(sample_batch, size=cfg.batch_size, context=cfg.context),
        report=partial(evaluate, size=cfg.batch_size, context=cfg.context),
        **dict(cfg.loop),
    )
    return Task(loop, start, finish)


@recipe(Config, build, config_path="../conf", config_name="language_model")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, data)  # step 0, unless this is a resume
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            if cfg.sample_length and chunk.state:  # of a whole run, only the last chunk has one
                run.note(sample=generate(chunk.state.model, cfg))
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
