"""Train a small transformer on the bytes of a text, and read what it writes as it learns.

python recipes/language_model.py loop=scan
python recipes/language_model.py input=book.txt width=128 layers=4 context=128 'prompt=Once'
"""

import random
from typing import Annotated, Any, Literal, NamedTuple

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
from hotloop.run import Recorder, Start, Task
from hotloop.run.model_file import save_model
from hotloop.sharding import replicated, shard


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
    data_keys, may_change = ("input",), ("prompt", "sample_length", "temperature")  # in a resume
    model_keys = size_keys = "context", "layers", "width", "heads"  # these come with `init`


class Block(nnx.Module):
    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        width, self.context, self.heads = cfg.width, cfg.context, cfg.heads
        self.norm1, self.norm2 = nnx.RMSNorm(width, rngs=rngs), nnx.RMSNorm(width, rngs=rngs)
        self.qkv = nnx.Linear(width, 3 * width, use_bias=False, rngs=rngs)
        self.out = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, use_bias=False, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, use_bias=False, rngs=rngs)
        self.dropout = nnx.Dropout(cfg.dropout)

    def __call__(self, x: jax.Array, rngs: nnx.Rngs | None) -> jax.Array:
        x += self.dropout(self.attend(self.norm1(x)), deterministic=rngs is None, rngs=rngs)
        hidden = nnx.relu(self.up(self.norm2(x)))
        return x + self.dropout(self.down(hidden), deterministic=rngs is None, rngs=rngs)

    def attend(self, x: jax.Array) -> jax.Array:
        qkv = self.qkv(x).reshape(-1, self.context, 3, self.heads, x.shape[1] // self.heads)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)  # each [batch, head, place, channel]
        scores = jnp.where(jnp.tri(self.context), q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf)
        return self.out((nnx.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape))


class Transformer(nnx.Module):
    def __init__(self, cfg: Config, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(256, cfg.width, rngs=rngs)
        self.places = nnx.Embed(cfg.context, cfg.width, rngs=rngs)
        self.blocks = nnx.List([Block(cfg, rngs) for _ in range(cfg.layers)])
        self.norm = nnx.RMSNorm(cfg.width, rngs=rngs)

    def __call__(self, tokens: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
        """From bytes [batch, context], logits for the next at each place. `rngs` is for dropout."""
        x = self.embed(tokens) + self.places.embedding[...]
        x = x.reshape(tokens.size, -1)  # a row for each byte, which a CPU multiplies fastest
        for block in self.blocks:
            x = block(x, rngs)
        return self.embed.attend(self.norm(x)).reshape(*tokens.shape, 256)


class State(NamedTuple):
    model: Transformer
    optimizer: nnx.Optimizer[Transformer]


def tales() -> bytes:
    """The built-in text. To end a line, a model must recall who began it."""
    animals = "fox", "pig", "hen", "cat", "dog", "bee", "frog", "mole"
    verbs, pick = ("met", "fed", "hid", "woke", "saw", "led"), random.Random(0).choice
    lines = (map(pick, (animals, verbs, animals)) for _ in range(4000))
    return "".join(f"A {a} {verb} a {b}. Good {a}!\n" for a, verb, b in lines).encode()


def generate(model: Transformer, cfg: Config) -> str:
    """The prompt, at the start of a line, and `sample_length` bytes more."""
    given = np.frombuffer(f"\n{cfg.prompt}".encode(errors="surrogateescape"), np.uint8)
    noise = cfg.temperature * jax.random.gumbel(jax.random.key(cfg.seed), (cfg.sample_length, 256))
    return np.asarray(continued(model, given, noise))[1:].tobytes().decode(errors="replace")


@jax.jit
def continued(model: Transformer, given: jax.Array, noise: jax.Array) -> jax.Array:
    def write(text: jax.Array, inputs: Any) -> tuple[jax.Array, None]:
        (end, noise), context = inputs, model.places.num_embeddings
        first = jnp.maximum(end - context, 0)
        logits = model(text[None, first + jnp.arange(context)])[0, end - first - 1]
        return text.at[end].set(jnp.uint8((logits + noise).argmax())), None  # Gumbel's draw

    ends = len(given) + jnp.arange(len(noise))
    return jax.lax.scan(write, jnp.pad(given, (0, len(noise))), (ends, noise))[0]


def build(cfg: Config) -> Task:
    if cfg.width % cfg.heads:
        raise InputError(f"width={cfg.width} must be a multiple of heads={cfg.heads}")
    text = tales() if cfg.input is None else read_utf8(cfg.input)
    if len(text) < (least := 10 * (cfg.context + 1)):
        raise InputError(f"the text has {len(text):,} bytes; context={cfg.context} needs {least:,}")
    held_out = (min(len(text) // 10, 2**16) - 1) // cfg.context * cfg.context + 1  # whole windows
    train, valid = np.split(np.frombuffer(text, np.uint8), [-held_out])
    data = replicated({"train": train, "valid": valid}, cfg.mesh)

    def windows(text: jax.Array, starts: jax.Array) -> jax.Array:
        return text[starts[:, None] + jnp.arange(cfg.context + 1)].astype(jnp.int32)

    def sample(data: Any, key: jax.Array, step_number: jax.Array) -> jax.Array:
        key, choices = jax.random.fold_in(key, step_number), len(train) - cfg.context
        return shard(windows(data["train"], jax.random.randint(key, [cfg.batch_size], 0, choices)))

    def losses(model: Transformer, batch: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
        logits = model(batch[:, :-1], rngs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:])

    def step(state: State, batch: jax.Array, key: jax.Array) -> tuple[State, dict[str, Any]]:
        model, optimizer = state
        loss, grads = nnx.value_and_grad(lambda m: losses(m, batch, nnx.Rngs(key)).mean())(model)
        optimizer.update(model, grads)  # in place, as NNX does
        return state, {"loss": loss}

    def validate(state: State, data: Any) -> dict[str, Any]:
        batches = windows(data["valid"], jnp.arange(0, held_out - 1, cfg.context))
        each = per_example(lambda batch: losses(state.model, batch), batches, cfg.batch_size)
        return {"valid_loss": each.mean()}

    def start(cfg: Config) -> Start:
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        lr = optax.warmup_cosine_decay_schedule(0, cfg.lr, cfg.steps // 20, cfg.steps)
        adamw = optax.adamw(lr, b2=0.99, weight_decay=cfg.weight_decay)
        model = new_model(init_key)
        return Start(State(model, nnx.Optimizer(model, adamw, wrt=nnx.Param)), data, key)

    def finish(run: Recorder) -> None:
        run.store(lambda state, folder: save_model(state.model, folder, (1, cfg.context)))
        size = sum(x.size for x in jax.tree.leaves(run.last.state.model))
        loss = run.last.report["valid_loss"]
        run.finish({"parameters": size, "valid_loss": loss, "bits_per_byte": loss / np.log(2)})

    new_model = jax.jit(lambda key: Transformer(cfg, nnx.Rngs(key)))
    return Task(Loop(step, sample, report=validate, **dict(cfg.loop)), start, finish)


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
