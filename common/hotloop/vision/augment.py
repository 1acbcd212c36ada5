"""Pad-and-crop, flip and cutout, on the device: pure functions of a key."""

from typing import Annotated

import jax
import jax.numpy as jnp
from pydantic import Field

Pixels = Annotated[int, Field(ge=0, le=4096)]


def augment(
    images: jax.Array,
    key: jax.Array,
    pad: Pixels | None = None,
    flip: bool = False,
    cutout: Pixels = 0,
) -> jax.Array:
    """Each image gets its own draw. Padding is black, and by default an eighth of the side."""
    count, height, width, _ = images.shape
    pad = min(height, width) // 8 if pad is None else pad
    down, across, coin, hole_y, hole_x = jax.random.uniform(key, (5, count, 1, 1))
    y, x = jnp.arange(height)[:, None], jnp.arange(width)

    # All three only choose which pixel each pixel shows, so one gather serves.
    from_y = y + _whole(down, 2 * pad + 1) - pad
    from_x = x + _whole(across, 2 * pad + 1) - pad
    if flip:
        from_x = jnp.where(coin < 0.5, width - 1 - from_x, from_x)
    shown = (from_y >= 0) & (from_y < height) & (from_x >= 0) & (from_x < width)
    if cutout:
        top, left = _whole(hole_y, height) - cutout // 2, _whole(hole_x, width) - cutout // 2
        shown &= (y < top) | (y >= top + cutout) | (x < left) | (x >= left + cutout)
    # Under vmap, XLA sees that no image needs another, and leaves each on its own device.
    moved = jax.vmap(lambda image, y, x: image.at[y, x].get(mode="clip"))(images, from_y, from_x)
    return jnp.where(shown[..., None], moved, 0)


def _whole(uniform: jax.Array, below: int) -> jax.Array:
    return jnp.minimum(uniform * below, below - 1).astype(jnp.int32)
