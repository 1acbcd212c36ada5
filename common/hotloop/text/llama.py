"""The recipe's model as `transformers` has it: a config.json, and weights under its names."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors
from numpy.typing import NDArray

from hotloop import hub
from hotloop.inputs import InputError, first_line

CONFIG, WEIGHTS, SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "hidden": "intermediate_size",
    "vocabulary": "vocab_size",
    "norm_epsilon": "rms_norm_eps",
    "tied": "tie_word_embeddings",
}
_DEFAULTS = {"rms_norm_eps": 1e-6, "tie_word_embeddings": False, "max_position_embeddings": 2048}
_PLAIN_LLAMA = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
_PLAIN_LLAMA |= {"rope_interleaved": False, "quantization_config": None}
# Arcee is a Llama whose perceptron has no gate.
_KINDS = {
    "swiglu": ("Llama", "silu"),
    "squared_relu": ("Arcee", "relu2"),
    "relu": ("Arcee", "relu"),
}
_NAMES = {
    "embed": ["model.embed_tokens"],
    "norm": ["model.norm"],
    "head": ["lm_head"],
    "norm1": ["input_layernorm"],
    "norm2": ["post_attention_layernorm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "gate": ["mlp.gate_proj"],
    "up": ["mlp.up_proj"],
    "down": ["mlp.down_proj"],
}

Model = TypeVar("Model")


def keys_of(source: str) -> tuple[dict[str, Any], int]:
    """The recipe's keys for a pretrained model, and its longest context. No weight is fetched."""
    if not (file := hub.fetch(source, CONFIG)):
        raise InputError(
            f"pretrained={source} has no {CONFIG}. It must be a model's folder, or a name like "
            "HuggingFaceTB/SmolLM2-135M."
        )
    try:
        config = _DEFAULTS | json.loads(file.read_bytes())
        if fault := _unlike_ours(config):
            raise InputError(f"pretrained={source} has {fault}, and only a plain Llama fits")
        if not config.get("num_key_value_heads"):
            config["num_key_value_heads"] = config["num_attention_heads"]
        keys = {ours: config[theirs] for ours, theirs in _KEYS.items()}
        base = _rope(config).get("rope_theta") or config.get("rope_theta", 10_000)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{file} is not a Llama's config: {first_line(error)}") from error
    keys |= {"perceptron": "swiglu", "positions": "rotary", "rope_base": base, "ngrams": 1}
    return keys, config["max_position_embeddings"]


def _unlike_ours(config: dict[str, Any]) -> str | None:
    if config.get("model_type") != "llama":
        return f"the architecture {config.get('model_type')}"
    channels = config["hidden_size"] / config["num_attention_heads"]
    for key, value in (_PLAIN_LLAMA | {"head_dim": channels}).items():
        if config.get(key) not in (None, value):
            return f"{key}={config[key]}"
    scaling = _rope(config).get("rope_type", _rope(config).get("type", "default"))
    return None if scaling == "default" else f"rotary positions scaled as in {scaling}"


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_parameters") or config.get("rope_scaling") or {}


def is_cached(repository: str) -> bool:
    """Whether loading it needs no network."""
    if not (hub.is_known(repository, CONFIG) and hub.is_known(repository, WEIGHTS)):
        return False
    if hub.fetch(repository, WEIGHTS):
        return True
    return hub.is_known(repository, SHARDS) and all(
        hub.is_known(repository, name) for name in _shards(repository)
    )


def load_pretrained(shapes: Model, source: str) -> Model:
    """A model of these shapes, with the weights in NumPy and in float32."""
    whole = hub.fetch(source, WEIGHTS)
    files = [whole] if whole else [hub.fetch(source, name) for name in _shards(source)]
    if not files or None in files:
        raise InputError(f"pretrained={source} has no {WEIGHTS}, and a pickle is never opened")

    def loaded(path: Any, shape: Any) -> NDArray[Any]:
        names, is_transposed = _names_for(path)
        if missing := [name for name in names if name not in tensors]:
            raise InputError(f"pretrained={source} lacks {missing[0]}")
        array = np.concatenate([tensors[name].get_tensor(name) for name in names])
        array = np.ascontiguousarray(array.T if is_transposed else array, np.float32)
        if array.shape != shape.shape:
            raise InputError(f"{names[0]} of {source} does not fit the model's keys")
        return array

    try:
        with ExitStack() as stack:
            opened = [stack.enter_context(safetensors.safe_open(f, "numpy")) for f in files if f]
            tensors = {name: file for file in opened for name in list(file.keys())}
            return jax.tree.map_with_path(loaded, shapes)
    except safetensors.SafetensorError as error:
        raise InputError(f"the weights of {source} are damaged: {first_line(error)}") from error


def _shards(source: str) -> list[str]:
    if not (index := hub.fetch(source, SHARDS)):
        return []
    try:
        return sorted(
            {Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()}
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index} is damaged: {first_line(error)}") from error


def exported(model: Any, cfg: Any, end_token: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config, and the tensors by name."""
    channels = cfg.width // cfg.heads
    if cfg.positions != "rotary" or channels % 2:
        raise InputError("transformers needs positions=rotary, and heads of an even width")
    if cfg.ngrams > 1:
        raise InputError("transformers has no embeddings of n-grams: train with ngrams=1")
    kind, activation = _KINDS[cfg.perceptron]
    sizes = dict(cfg) | {
        "kv_heads": cfg.kv_heads or cfg.heads,
        "hidden": model.blocks[0].up.out_features,
        "vocabulary": cfg.vocabulary_size,
    }
    config = {
        "architectures": [f"{kind}ForCausalLM"],
        "model_type": kind.lower(),
        "hidden_act": activation,
        **{theirs: sizes[ours] for ours, theirs in _KEYS.items()},
        "head_dim": channels,
        "rope_theta": cfg.rope_base,
        "max_position_embeddings": cfg.context,
        "bos_token_id": None,
        "eos_token_id": end_token,
        "torch_dtype": "float32",
    }
    return config, dict(_tensors(model, cfg.width))


def _tensors(model: Any, width: int) -> Iterator[tuple[str, NDArray[Any]]]:
    for path, array in jax.tree.leaves_with_path(model):
        names, is_transposed = _names_for(path)
        parts = [np.asarray(array).T if is_transposed else np.asarray(array)]
        if len(names) == 3:  # queries, and then as many keys as values
            parts = [parts[0][:width], *np.split(parts[0][width:], 2)]
        yield from zip(names, map(np.ascontiguousarray, parts), strict=True)


def _names_for(path: Any) -> tuple[list[str], bool]:
    """Those of the tensors that make up one of our weights, and whether they are transposed."""
    ours = jax.tree_util.keystr(path[:-1], simple=True, separator=".")
    *block, layer, kind = ours.split(".")
    if layer not in _NAMES or kind == "bias":
        raise InputError(f"a Llama has nothing like this model's {ours}")
    prefix = f"model.layers.{block[-1]}." if block else ""
    return [f"{prefix}{name}.weight" for name in _NAMES[layer]], kind == "kernel"
