"""ImageNet weights for a ResNet, from a safetensors file with timm's and torchvision's names."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from hotloop.inputs import InputError
from hotloop.vision.classification import network_for
from hotloop.vision.data import Dataset
from hotloop.vision.models import require_fit
from hotloop.vision.network import Network, Trained
from hotloop.vision.resnet import ResNet
from hotloop.vision.timm import preprocessing
from hotloop.vision.timm.hub import locate

MAX_BYTES = 4 * 2**30
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_MODULES = {"head": "fc", "shortcut": "downsample.0", "shortcut_bn": "downsample.1"}


def starting_point(
    make: Callable[..., Any], dataset: Dataset, train: Trained, source: str | None
) -> tuple[Network, Callable[[jax.Array], Any]]:
    """The model that `make` builds, and a function from a key to its first variables.

    Those are random, or from `source`: the parameters to train, the frozen ones, and statistics.
    """
    model = network_for(make, dataset, train)
    if source is None:
        variables_for = _at_random(model, dataset.example)
    else:
        module, variables_for = initializer(cast(ResNet, model.module), dataset.example, source)
        settings: Any = model.arguments | {"rgb": True, "mean": module.mean, "std": module.std}
        model = network_for(partial(type(module), **settings), dataset, train)

    def init(key: jax.Array) -> tuple[Any, Any, Any]:
        trained, others = model.split(variables_for(key))
        return trained["params"], others["params"], others["batch_stats"]

    return model, init


def initializer(
    model: ResNet, images: Any, source: str
) -> tuple[ResNet, Callable[[jax.Array], Any]]:
    """The model, with the pixel scaling that its weights need, and its variables for a key."""
    if getattr(model, "family", None) != "imagenet":  # a copy of our ResNet is as good
        raise InputError("pretrained needs model=resnet18, resnet34 or resnet50")
    weights = locate(source)
    model = preprocessing.as_trained(model, weights)
    variables = load_into(require_fit(model, images), model, weights)
    return model, lambda key: variables


def _at_random(model: Any, images: Any) -> Callable[[jax.Array], Any]:
    # This runs once, and optimizing it would take as long as compiling the training loop.
    init = jax.jit(model.init, compiler_options={"xla_backend_optimization_level": 0})
    return lambda key: init(key, images)


def load_into(variables: Any, model: ResNet, path: Path, *, head: bool = False) -> Any:
    """Replace `variables` with the file's. Without `head`, the classifier starts at zero."""
    tensors = read_tensors(path)
    _require_same_architecture(tensors, model, path)
    if np.shape(first := tensors.get("conv1.weight", 0))[1:2] == (1,):  # we repeat a grey channel
        tensors["conv1.weight"] = np.repeat(np.asarray(first, np.float32) / 3, 3, axis=1)

    def converted(name: str, shape: tuple[int, ...]) -> Any:
        if name not in tensors:
            raise InputError(f"{path} has no {name}")
        tensor = tensors.pop(name)
        if tensor.ndim in (2, 4):  # PyTorch has outputs first, then inputs, then the window
            tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0)
        if tensor.shape != shape:
            raise InputError(
                f"{path}: {name} has shape {tensor.shape}, where the model has {shape}"
            )
        return tensor.astype(np.float32)

    loaded = {}
    for place, ours in flatten_dict(variables).items():
        name = _timms_name(place)
        if name.startswith("fc.") and not head:
            loaded[place] = np.zeros(ours.shape, np.float32)
        elif "rest" in name:  # scanned blocks, stacked
            names = [name.replace("rest", str(i + 1)) for i in range(ours.shape[0])]
            loaded[place] = np.stack([converted(name, ours.shape[1:]) for name in names])
        else:
            loaded[place] = converted(name, ours.shape)
    if extra := [name for name in tensors if not re.match(r"fc\.|.*num_batches_tracked", name)]:
        raise InputError(f"{path} is not a plain ResNet: it also has {extra[0]}")
    return unflatten_dict(loaded)


def as_timms(variables: Any) -> dict[str, Any]:
    """The reverse of `load_into`: PyTorch's state dict."""
    tensors = {}
    for place, array in flatten_dict(variables).items():
        name = _timms_name(place)
        for block, tensor in enumerate(array if "rest" in name else [array], start=1):
            if tensor.ndim in (2, 4):
                tensor = tensor.transpose(-1, -2, *range(tensor.ndim - 2))
            tensors[name.replace("rest", str(block))] = np.ascontiguousarray(tensor)
    norms = [name.removesuffix("running_var") for name in tensors if name.endswith("running_var")]
    return tensors | {f"{norm}num_batches_tracked": np.zeros((), np.int64) for norm in norms}


def depth_of(tensors: dict[str, Any]) -> int:
    return 2 + sum(bool(re.fullmatch(r"layer\d\.\d+\.conv\d\.weight", name)) for name in tensors)


def _timms_name(place: tuple[str, ...]) -> str:
    """With "rest" where the number of a stacked block goes."""
    _, *modules, leaf = place
    name = ".".join([*(_MODULES.get(m, m) for m in modules), _LEAVES.get(leaf, leaf)])
    return re.sub(r"stage(\d)_", r"layer\1.", name).replace("first", "0")


def read_tensors(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            # DataParallel and torch.compile leave these in front of every name.
            return {
                re.sub(r"^(module\.|_orig_mod\.|model\.)+", "", name): file.get_tensor(name)
                for name in list(file.keys())
            }
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(
            f"{path} is not a readable safetensors file ({error}). A .pt or .pth file is a pickle, "
            "and is never opened: save it again with safetensors.torch.save_file."
        ) from error


def _require_same_architecture(tensors: dict[str, Any], model: ResNet, path: Path) -> None:
    if "params/head/kernel" in tensors:
        raise InputError(f"{path} is a run's own model, which a new run starts from with init=")
    if (depth := depth_of(tensors)) == 2:
        raise InputError(f"{path} does not name its weights as timm's and torchvision's ResNets do")
    if depth != model.depth:
        keys = f"resnet{depth}" if depth in (18, 34, 50) else f"resnet50 model.depth={depth}"
        raise InputError(f"{path} holds a ResNet-{depth}, so it needs model={keys}")
    if (channels := np.shape(tensors.get("conv1.weight", 0))[1:2]) not in ((), (1,), (3,)):
        raise InputError(f"{path} takes images of {channels[0]} channels, and ours have 1 or 3")
    if model.stem != "imagenet" and np.shape(tensors.get("conv1.weight", 0))[2:] == (7, 7):
        raise InputError(f"{path} has a 7x7 stem, so it needs model.stem=imagenet")
