"""Optimizers, and schedules that scale any of their steps by a factor from 0 to 1.

All take `update(grads, state, params, value=, value_fn=)` once they are `scheduled`.
Weight decay spares biases, and the scales of norms.
"""

import logging
from typing import Annotated, Any, TypeAlias

import jax
import numpy as np
import optax
from pydantic import Field

from hotloop.inputs import Count, Fraction
from hotloop.loop import strongly_typed
from hotloop.optimizing import checked, states_of

Optimizer: TypeAlias = optax.GradientTransformation
OpenFraction = Annotated[float, Field(gt=0, lt=1)]
_SPARED = "bias", "scale"

log = logging.getLogger(__name__)


def adam(lr: float, weight_decay: float, b1: Fraction = 0.9, b2: Fraction = 0.999) -> Optimizer:
    """Weight decay joins the gradient, as an L2 penalty would."""
    return optax.chain(_decay(weight_decay), optax.adam(lr, b1, b2))


def adamw(lr: float, weight_decay: float, b1: Fraction = 0.9, b2: Fraction = 0.999) -> Optimizer:
    """Weight decay bypasses Adam's scaling."""
    return optax.adamw(lr, b1, b2, weight_decay=weight_decay, mask=_is_weight)


def sgd(
    lr: float, weight_decay: float, momentum: Fraction = 0.9, nesterov: bool = False
) -> Optimizer:
    return optax.chain(_decay(weight_decay), optax.sgd(lr, momentum, nesterov))


def polyak(
    lr: float, weight_decay: float, f_min: Annotated[float, Field(allow_inf_nan=False)] = 0.0
) -> Optimizer:
    """The step size is (loss - f_min) / |gradient|^2, kept between 0 and `lr`."""
    step = optax.polyak_sgd(max_learning_rate=lr, f_min=f_min, variant="sps+")
    return optax.chain(step, _decay(-lr * weight_decay))


def armijo(
    lr: float,
    weight_decay: float,
    slope: OpenFraction = 0.1,
    shrink: OpenFraction = 0.8,
    tries: Count = 15,
) -> Optimizer:
    """Shrink a step of at most `lr` until the batch's loss falls by `slope` of the linear guess."""
    search = optax.scale_by_backtracking_linesearch(
        max_backtracking_steps=tries, slope_rtol=slope, decrease_factor=shrink
    )
    init, update = optax.chain(optax.sgd(lr), search, _decay(-lr * weight_decay))
    # Optax starts the search from Python numbers, for which a plain jax.jit would compile twice.
    return optax.GradientTransformationExtraArgs(lambda p: strongly_typed(init(p)), update)


def scheduled(optimizer: Optimizer, schedule: Optimizer) -> Optimizer:
    """`optax.chain` of the two, for any optimizer. Each gets the extra arguments that it takes."""
    optimizer = checked(optimizer)

    def init(params: Any) -> Any:
        state, of_schedule = optimizer.init(params), schedule.init(params)
        if states_of(optax.contrib.ScheduleFreeState, state) and jax.tree.leaves(of_schedule):
            log.warning("A schedule-free optimizer ignores the schedule: set schedule=constant")
        return state, of_schedule

    def update(grads: Any, states: Any, params: Any, **extras: Any) -> Any:
        state, of_schedule = states
        updates, state = optimizer.update(grads, state, params, **extras)
        if not states_of(optax.contrib.ScheduleFreeState, state):  # its iterates must stay in step
            updates, of_schedule = schedule.update(updates, of_schedule, params)
        return updates, (state, of_schedule)

    return optax.GradientTransformationExtraArgs(init, update)


def for_inference(params: Any, opt_state: Any) -> Any:
    """A schedule-free optimizer takes its gradients at one point, and its result is another."""
    found = states_of(optax.contrib.ScheduleFreeState, opt_state)
    return optax.contrib.schedule_free_eval_params(found[0], params) if found else params


def constant(steps: int) -> Optimizer:
    return optax.identity()


def cosine(steps: int, warmup: Fraction = 0.05, final: Fraction = 0.0) -> Optimizer:
    """Rise over the first `warmup` of the run, then fall along a cosine to `final`."""
    rise = int(warmup * steps)
    return optax.scale_by_schedule(
        optax.warmup_cosine_decay_schedule(1 / (rise + 1), 1.0, rise, steps, final)
    )


def piecewise(
    steps: int, at: tuple[OpenFraction, ...] = (0.5, 0.75), factor: OpenFraction = 0.1
) -> Optimizer:
    """Multiply by `factor` at each of these shares of the run."""
    drops = np.array([round(share * steps) for share in at])
    return optax.scale_by_schedule(lambda step: factor ** (step >= drops).sum())


def _decay(rate: float) -> Optimizer:
    return optax.add_decayed_weights(rate, mask=_is_weight)


def _is_weight(params: Any) -> Any:
    # By name too, as scanned blocks stack their scales and biases into matrices.
    return jax.tree.map_with_path(
        lambda path, x: x.ndim > 1 and jax.tree_util.keystr(path[-1:], simple=True) not in _SPARED,
        params,
    )
