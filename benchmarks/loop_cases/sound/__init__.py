"""Sound steps that resemble faulty ones. Any finding of a fault in them is a false alarm.

A model wrote them without reading or running the checks, so that they measure the checks blind.
"""

from loop_cases import Case
from loop_cases.sound import with_blackjax, with_equinox, with_linen, with_nnx, with_optax

SOUND: dict[str, Case] = {
    f"{library}_{make.__name__}": Case(make)
    for library, makers in {
        "linen": with_linen.MAKERS,
        "nnx": with_nnx.MAKERS,
        "equinox": with_equinox.MAKERS,
        "optax": with_optax.MAKERS,
        "blackjax": with_blackjax.MAKERS,
    }.items()
    for make in makers
}
