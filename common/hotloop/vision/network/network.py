"""`Network`: any library's model, from uint8 images to logits."""

import itertools
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import AfterValidator, ValidationInfo

from hotloop.inputs import InputError, first_line
from hotloop.loop import users_line
from hotloop.vision.network import arguments, convolutions, tracing
from hotloop.vision.network.libraries import Equinox, Linen, Variables, library_for

Pixels = Literal["uint8", "0 to 255", "0 to 1"]

log = logging.getLogger(__name__)


def _needs_weights(train: str, info: ValidationInfo) -> str:
    if train == "head" and not any(map(info.data.get, ("pretrained", "init"))):
        raise ValueError("needs pretrained weights for the rest, or init=RUN_FOLDER")
    return train


Trained = Annotated[Literal["all", "head"], AfterValidator(_needs_weights)]


class _OtherClasses(TypeError):
    """The layout is right, but the number of outputs is not."""


class Network:
    """It is traced when it is made, so a model that cannot work is refused at once.

    Args:
        make: a model's class, or a function that builds one, with its settings filled in.
        shape: of an image.
        train: with `head`, all else is frozen, and the model always runs as in inference.
        pixels: what the model is given. By default, that which it seems to be written for.
    """

    def __init__(
        self,
        make: Callable[..., Any],
        classes: int,
        shape: tuple[int, ...],
        train: Trained = "all",
        pixels: Pixels | None = None,
    ) -> None:
        make = make if isinstance(make, partial) else partial(make)
        self.name, self.classes, self.shape = arguments.name_of(make), classes, shape
        self.arguments = arguments.for_building(make, classes, shape)
        self.pixels: Pixels = pixels or "0 to 1"
        self._trained, names = train, arguments.parameters_of(make.func)

        with self._blamed("cannot be built"):
            self._library = library_for(
                lambda key: make.func(**arguments.keys(names, key) | self.arguments)
            )
        self.module = self._library.module if isinstance(self._library, Linen) else None
        self._layout, self._needs_key = self._library.layouts[0], False
        self._convolves = False  # by XLA's own operation
        is_ours = type(self.module).__module__.startswith("hotloop.")
        if not pixels and (is_ours or self._is_called_as_ours()):
            self.pixels = "uint8"
        if not is_ours:
            self._find_the_call()
        if self.pixels == "0 to 1" and not pixels:
            with self._blamed("cannot be examined"):
                self._find_the_pixels()

    def init(self, key: jax.Array, images: Any) -> Variables:
        return self._library.init(key, self._prepared(images))

    def apply(self, variables: Variables, images: Any) -> jax.Array:
        """The logits in inference: without dropout, and by BatchNorm's running statistics."""
        key = jax.random.key(0) if self._needs_key else None
        return self._call(variables, images, key, train=False)[0]

    def train(self, variables: Variables, images: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        """The logits in training, and the new `batch_stats`."""
        if self._trained == "head":
            return self.apply(variables, images), variables["batch_stats"]
        return self._call(variables, images, key, train=True)

    def restored(self, variables: Variables) -> Any:
        """The library's own objects, with these values, and set for inference."""
        return self._library.restored(jax.device_put({"batch_stats": {}, **variables}))

    def split(self, variables: Variables) -> tuple[Variables, Variables]:
        """Those to train, and the others. `merged` puts them together again."""
        if self._trained == "all":
            return {"params": variables["params"]}, variables | {"params": {}}
        if not self.head:
            raise InputError(f"train=head: no layer of {self.name} has an output for each class")
        others = flatten_dict(variables)
        head = unflatten_dict({path: others.pop(path) for path in self.head})
        return head, {"params": {}, "batch_stats": {}} | unflatten_dict(others)

    @cached_property
    def shapes(self) -> Variables:
        """Of the variables."""
        return jax.eval_shape(lambda x: self.init(jax.random.key(0), x), self._images)

    @cached_property
    def head(self) -> dict[tuple[str, ...], int]:
        """The last layer's parameters, with the axis of each that has the classes."""
        axis = 0 if isinstance(self._library, Equinox) else -1
        return tracing.head_of(self.apply, self.shapes, self._images, self.classes, axis)

    @property
    def _images(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((2, *self.shape), np.uint8)

    def _call(
        self, variables: Variables, images: Any, key: jax.Array | None, train: bool
    ) -> tuple[jax.Array, Any]:
        variables = {"batch_stats": {}, **variables}  # a file keeps no empty dictionary
        x = self._prepared(images)
        call = partial(self._library.call, train=train, layout=self._layout)
        if self._convolves:
            call = partial(convolutions.with_ours, call)
        logits, stats = call(x, variables, key)
        shape, count = getattr(logits, "shape", None), images.shape[0]
        if shape and shape[:-1] == (count,) and shape[-1] != self.classes:
            raise _OtherClasses(f"it has {shape[-1]} outputs, and the data {self.classes} classes")
        if shape != (count, self.classes):
            found = f"an array of shape {shape}" if shape else f"a {type(logits).__name__}"
            raise TypeError(f"it should return a row of logits for each image, not {found}")
        return logits.astype(jnp.promote_types(logits.dtype, jnp.float32)), stats

    def _prepared(self, images: Any) -> jax.Array:
        x = images if self.pixels == "uint8" else jnp.asarray(images, jnp.float32)
        if self.pixels == "0 to 1":
            x = x / 255
        if self._layout.endswith("F"):
            return x.reshape(x.shape[0], -1)
        return x.transpose(0, 3, 1, 2) if self._layout.endswith("CHW") else x

    def _is_called_as_ours(self) -> bool:
        """Like `MLP`, whose second argument is a key if it is training."""
        return isinstance(self._library, Linen) and self._library.arguments[1:] == ["key"]

    def _find_the_call(self) -> None:
        """Try each layout, and inference without a key before inference with one."""
        errors, key = [], jax.eval_shape(jax.random.key, 0)
        for layout, needs_key in itertools.product(self._library.layouts, (False, True)):
            self._layout, self._needs_key = layout, needs_key
            try:  # JAX would remember a method's trace, but `partial` makes a new function
                shapes = jax.eval_shape(partial(self.init), key, self._images)
                inference = jax.make_jaxpr(partial(self.apply))(shapes, self._images)
                break
            except Exception as error:  # whatever the user's code raises
                errors.append(error)
        else:
            with self._blamed(f"cannot classify images of {'x'.join(map(str, self.shape))}"):
                raise next((x for x in errors if isinstance(x, _OtherClasses)), errors[1])
        with self._blamed("cannot be trained"):
            _, stats = jax.eval_shape(partial(self._call, train=True), shapes, self._images, key)
            if len(jax.tree.leaves(stats)) != len(jax.tree.leaves(shapes["batch_stats"])):
                raise TypeError("each call adds to its variables, as `sow` does")
        self._convolves = convolutions.has_any(inference.jaxpr)
        if tracing.is_random(inference.jaxpr):
            message = "%s draws random numbers in inference too. Dropout needs a `train` argument."
            log.warning(message, self.name)

    def _find_the_pixels(self) -> None:
        self.pixels = "0 to 255"
        if not tracing.scales_pixels(partial(self.apply), self.shapes, self.shape):
            self.pixels = "0 to 1"
        log.info("%s gets %s floats from %s", self.name, self._layout, self.pixels)

    @contextmanager
    def _blamed(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            stack = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in stack if "hotloop/vision/" not in frame.filename]
            place = "" if (line := users_line(own)) == "inside JAX" else f", {line}"
            reason = first_line(error).partition(" (https://")[0].rstrip(".")
            raise InputError(f"{self.name} {problem}: {reason}{place}") from error


def merged(first: Any, second: Any) -> Any:
    """Two nested dictionaries as one."""
    return first | {
        name: merged(first[name], part) if name in first else part for name, part in second.items()
    }
