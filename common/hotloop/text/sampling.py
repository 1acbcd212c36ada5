"""Write text with a model: a scan over tokens, which carries a cache of keys and values."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hotloop import sharding
from hotloop.text.attention import Cache
from hotloop.text.settings import TextSettings
from hotloop.text.tokenizing import Ids, Tokenizer

MOST_NOISE = 2**25  # numbers that are drawn for one scan; a longer text takes several


class Rules(NamedTuple):
    context: int
    slide: int  # tokens that a full window drops
    vocabulary: int  # the tokenizer's; the model's may be padded
    top_k: int | None
    top_p: float


class _Progress(NamedTuple):
    arrays: list[jax.Array]  # of the cache
    seen: jax.Array  # tokens in it
    logits: jax.Array  # for the next


def generate(model: Any, cfg: TextSettings, tokenizer: Tokenizer | None = None) -> str:
    """The prompt, and `sample_length` tokens more. The config's `seed` decides the draws."""
    tokenizer = tokenizer or cfg.given_tokenizer()
    prompt, unshown = tokenizer.prompted(cfg.prompt)
    slide = min(cfg.slide or max(cfg.context // 8, 1), cfg.context)
    rules = Rules(cfg.context, slide, tokenizer.size, cfg.top_k, cfg.top_p)
    key = jax.random.key(dict(cfg)["seed"])
    text = continued(model, prompt, cfg.sample_length, key, cfg.temperature, rules)
    return tokenizer.decode(text[unshown:])


def continued(
    model: Any, prompt: Ids, length: int, key: jax.Array, temperature: float, rules: Rules
) -> Ids:
    text, end = prompt.astype(np.int32), len(prompt) + length
    while count := min(end - len(text), MOST_NOISE // rules.vocabulary):
        written = _written(model, text[-rules.context :], count, key, temperature, rules)
        text = np.append(text, written)
        if len(text) < end:
            key = jax.random.fold_in(key, 1)
    return text


@partial(jax.jit, static_argnames=("count", "rules"))
def _written(
    model: Any, prompt: jax.Array, count: int, key: jax.Array, temperature: float, rules: Rules
) -> jax.Array:
    size = min(len(prompt) + count, rules.context)

    def read(tokens: jax.Array, cache: Cache) -> _Progress:
        logits = model(tokens[None], cache=cache)[0, -1, : rules.vocabulary]
        return _Progress(cache.arrays, jnp.int32(cache.start + len(tokens)), logits)

    def write(carry: tuple[jax.Array, _Progress], inputs: Any) -> tuple[Any, None]:
        (text, progress), (place, noise) = carry, inputs
        logits = _likeliest(progress.logits, temperature, rules)
        token = (logits + temperature * noise).argmax()  # with Gumbel noise, a draw from a softmax
        text = text.at[place].set(token)

        def extend() -> _Progress:
            return read(token[None], Cache(size, progress.seen, progress.arrays))

        def begin_again() -> _Progress:
            """The model has never seen a longer window, so it reads the end of this one anew."""
            kept = size + 1 - rules.slide
            return read(lax.dynamic_slice_in_dim(text, place + 1 - kept, kept), Cache(size))

        if len(text) <= size:
            return (text, extend()), None
        return (text, lax.cond(progress.seen < size, extend, begin_again)), None

    noise = jax.random.gumbel(key, (count, rules.vocabulary))
    first = jnp.pad(prompt, (0, count)), read(prompt, Cache(size))
    (text, _), _ = lax.scan(write, first, (len(prompt) + jnp.arange(count), noise))
    return sharding.all_gather(text[len(prompt) :])


def _likeliest(logits: jax.Array, temperature: float, rules: Rules) -> jax.Array:
    """The `top_k` best, and of those the fewest that hold `top_p`. The rest get -inf."""
    if rules.top_k is None and rules.top_p == 1:
        return logits
    best, _ = lax.top_k(logits, min(rules.top_k or len(logits), len(logits)))
    chances = jax.nn.softmax((best - best[0]) / jnp.maximum(temperature, 1e-20))
    is_needed = (jnp.cumsum(chances) - chances < rules.top_p) | (rules.top_p == 1)
    return jnp.where(logits >= best.min(where=is_needed, initial=best[0]), logits, -jnp.inf)
