"""Train or fine-tune a ResNet: state beyond parameters, randomness, and mixed precision.

python recipes/resnet.py loop=scan
python recipes/resnet.py experiment=finetune data.path=DIR
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.inputs import Accuracy, Count, Fraction
from hotloop.launch import Factory, Rates, TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Recorder, Start, Task
from hotloop.vision import (
    Classification,
    Data,
    Dataset,
    Examples,
    ImageSettings,
    Network,
    Trained,
    Variables,
    accumulator,
    for_inference,
    merged,
    scheduled,
    score,
    starting_point,
)

Metrics = dict[str, jax.Array]


class Config(ImageSettings, TrainingConfig):
    data: Factory[Dataset]
    augment: Factory[jax.Array]
    model: Factory[Any]  # a module of Linen, NNX or Equinox
    optimizer: Factory[optax.GradientTransformation]
    schedule: Factory[optax.GradientTransformation]
    pretrained: str | None
    train: Trained
    accumulate: Count
    label_smoothing: Fraction
    target_accuracy: Accuracy | None
    objective: Literal["valid_loss", "valid_accuracy"] = "valid_loss"


class State(NamedTuple):
    params: Variables  # float32, whatever precision the model computes in
    frozen: Variables  # parameters that get no gradient, and so cost no backward pass
    batch_stats: Variables  # changed by the forward pass, not by the optimizer
    opt_state: optax.OptState
    rates: Rates  # arrays, not constants: one program then serves a whole sweep

    @property
    def variables(self) -> Variables:
        """The model as it is evaluated and saved."""
        params = for_inference(self.params, self.opt_state)
        return {"params": merged(self.frozen, params), "batch_stats": self.batch_stats}


def loss_fn(
    params: Variables,
    frozen: Variables,
    batch_stats: Variables,
    batch: Examples,
    key: jax.Array,
    *,
    model: Network,
    label_smoothing: float,
) -> tuple[jax.Array, tuple[Variables, Metrics]]:
    variables = {"params": merged(frozen, params), "batch_stats": batch_stats}
    logits, batch_stats = model.train(variables, batch.images, key)
    targets = jax.nn.one_hot(batch.labels, model.classes)
    targets = optax.smooth_labels(targets, label_smoothing)
    loss = optax.softmax_cross_entropy(logits, targets).mean()
    accuracy = (logits.argmax(-1) == batch.labels).mean()
    return loss, (batch_stats, {"loss": loss, "accuracy": accuracy})


def train_step(
    state: State,
    batch: Examples,
    key: jax.Array,
    *,
    loss: Callable[..., tuple[jax.Array, tuple[Variables, Metrics]]],
    augment: Callable[[jax.Array, jax.Array], jax.Array],
    in_parts: Callable[..., Any],
    optimizer_for: Callable[[Rates], optax.GradientTransformationExtraArgs],
) -> tuple[State, Metrics]:
    """`in_parts(f, ...)` is `f(...)`, averaged over parts of the batch to save memory."""
    batch = Examples(augment(batch.images, key), batch.labels)  # the key is new at each step
    dropout_key = jax.random.fold_in(key, 1)

    grad_fn = jax.grad(loss, has_aux=True)
    grads, (batch_stats, metrics) = in_parts(
        grad_fn, state.params, state.frozen, state.batch_stats, batch, dropout_key
    )

    def loss_at(params: Variables) -> jax.Array:
        return in_parts(loss, params, state.frozen, state.batch_stats, batch, dropout_key)[0]

    # Polyak's step needs the loss, and a line search the function. The others ignore both.
    updates, opt_state = optimizer_for(state.rates).update(
        grads, state.opt_state, state.params, value=metrics["loss"], value_fn=loss_at
    )
    params = optax.apply_updates(state.params, updates)
    return State(params, state.frozen, batch_stats, opt_state, state.rates), metrics


def evaluate(model: Network, state: State, data: Data) -> Metrics:
    """With the running statistics, and neither augmentation nor smoothing."""
    if data.valid is None:
        return {}
    scores = score(model.apply, state.variables, data.valid)
    return {"valid_loss": scores.loss, "valid_accuracy": scores.accuracy}


def build(cfg: Config) -> Task:
    in_parts = accumulator(cfg.batch_size, cfg.accumulate, cfg.mesh)
    dataset = cfg.data()
    model, init_model = starting_point(cfg.model, dataset, cfg.train, cfg.pretrained)
    images = Classification(model, dataset, cfg.batch_size, cfg.target_accuracy, cfg.mesh)

    def optimizer_for(rates: Rates) -> optax.GradientTransformationExtraArgs:
        optimizer = cfg.optimizer(lr=rates.lr, weight_decay=rates.weight_decay)
        return scheduled(optimizer, cfg.schedule(steps=cfg.steps))

    init_optimizer = jax.jit(optimizer_for(cfg.rates).init)

    def start(cfg: Config) -> Start:
        """A sweep calls it with each member's config."""
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        params, frozen, batch_stats = init_model(init_key)
        state = State(params, frozen, batch_stats, init_optimizer(params), cfg.rates)
        return Start(state, images.data, key)

    step = partial(
        train_step,
        loss=partial(loss_fn, model=model, label_smoothing=cfg.label_smoothing),
        augment=cfg.augment,
        in_parts=in_parts,
        optimizer_for=optimizer_for,
    )
    loop = Loop(
        step,
        images.sample,
        report=partial(evaluate, model),
        until=images.reached,
        **dict(cfg.loop),
    )
    weights = ["params", "frozen", "batch_stats"]
    return Task(loop, start, images.finish, source=images.source, weights=weights)


@recipe(Config, build, config_path="../conf", config_name="resnet")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, task.source)  # step 0, unless this is a resume
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
