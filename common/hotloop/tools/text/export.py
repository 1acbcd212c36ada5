"""A finished language model as a folder that `transformers` loads."""

from pathlib import Path

import safetensors.numpy

from hotloop.files import json_bytes
from hotloop.inputs import InputError
from hotloop.run.model_file import OtherModel
from hotloop.text import llama
from hotloop.tools.text.trained import load, shipped_recipe


def transformers_files(folder: Path) -> dict[str, bytes]:
    try:
        model, cfg, _ = load(folder, shipped_recipe(), {})
    except OtherModel as error:
        raise InputError(f"{error}, and only hotloop's own is known to be a Llama") from error
    tokenizer = cfg.given_tokenizer()
    config, tensors = llama.exported(model, cfg, tokenizer.end_token)
    weights = safetensors.numpy.save(tensors, {"format": "pt"})
    return {llama.CONFIG: json_bytes(config), llama.WEIGHTS: weights, **tokenizer.files()}
