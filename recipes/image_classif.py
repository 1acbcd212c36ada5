"""Train an image classifier: one step, run op by op, jitted or scanned.

python recipes/image_classif.py loop=scan
python recipes/image_classif.py loop=jit model=cnn optimizer=sgd data=folder data.path=DIR
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.inputs import Accuracy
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
    for_inference,
    merged,
    network_for,
    scheduled,
    score,
)

Metrics = dict[str, jax.Array]


class Config(ImageSettings, TrainingConfig):
    data: Factory[Dataset]
    model: Factory[Any]  # a module of Linen, NNX or Equinox
    optimizer: Factory[optax.GradientTransformation]
    schedule: Factory[optax.GradientTransformation]
    train: Trained = "all"
    target_accuracy: Accuracy | None
    objective: Literal["valid_loss", "valid_accuracy"] = "valid_loss"


class State(NamedTuple):
    params: Variables
    frozen: Variables  # what gets no gradient: BatchNorm's statistics, and the body if train=head
    opt_state: optax.OptState
    rates: Rates  # arrays, not constants: one program then serves a whole sweep

    @property
    def variables(self) -> Variables:
        """The model as it is evaluated and saved."""
        return merged(self.frozen, for_inference(self.params, self.opt_state))


def loss_fn(
    params: Variables, frozen: Variables, model: Network, batch: Examples, key: jax.Array
) -> tuple[jax.Array, tuple[Variables, jax.Array]]:
    logits, batch_stats = model.train(merged(frozen, params), batch.images, key)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    loss = losses.mean()
    accuracy = (logits.argmax(-1) == batch.labels).mean()
    return loss, (batch_stats, accuracy)


def train_step(
    model: Network,
    optimizer_for: Callable[[Rates], optax.GradientTransformationExtraArgs],
    state: State,
    batch: Examples,
    key: jax.Array,
) -> tuple[State, Metrics]:
    """It is pure, and has no `jax.jit`: the loop decides how it is compiled."""
    grad_fn = jax.value_and_grad(loss_fn, has_aux=True)
    (loss, (batch_stats, accuracy)), grads = grad_fn(state.params, state.frozen, model, batch, key)

    def loss_at(params: Variables) -> jax.Array:
        return loss_fn(params, state.frozen, model, batch, key)[0]

    # Polyak's step needs the loss, and a line search the function. The others ignore both.
    updates, opt_state = optimizer_for(state.rates).update(
        grads, state.opt_state, state.params, value=loss, value_fn=loss_at
    )
    params = optax.apply_updates(state.params, updates)
    frozen = state.frozen | {"batch_stats": batch_stats}
    return State(params, frozen, opt_state, state.rates), {"loss": loss, "accuracy": accuracy}


def evaluate(model: Network, state: State, data: Data) -> Metrics:
    """It runs on the device at the end of each chunk, and counts every image once."""
    if data.valid is None:
        return {}
    scores = score(model.apply, state.variables, data.valid)
    return {"valid_loss": scores.loss, "valid_accuracy": scores.accuracy}


def build(cfg: Config) -> Task:
    dataset = cfg.data()
    model = network_for(cfg.model, dataset, cfg.train)
    images = Classification(model, dataset, cfg.batch_size, cfg.target_accuracy, cfg.mesh)

    def optimizer_for(rates: Rates) -> optax.GradientTransformationExtraArgs:
        optimizer = cfg.optimizer(lr=rates.lr, weight_decay=rates.weight_decay)
        return scheduled(optimizer, cfg.schedule(steps=cfg.steps))

    @jax.jit
    def init(key: jax.Array, example: jax.Array, rates: Rates) -> State:
        params, frozen = model.split(model.init(key, example))
        return State(params, frozen, optimizer_for(rates).init(params), rates)

    def start(cfg: Config) -> Start:
        """A sweep calls it with each member's config."""
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        state = init(init_key, dataset.example, cfg.rates)
        return Start(state, images.data, key)

    loop = Loop(
        partial(train_step, model, optimizer_for),
        images.sample,  # cuts each batch on the device, where the images stay
        report=partial(evaluate, model),
        until=images.reached,
        **dict(cfg.loop),
    )
    return Task(loop, start, images.finish, source=images.source, weights=["params", "frozen"])


@recipe(Config, build, config_path="../conf", config_name="image_classif")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, task.source)  # step 0, unless this is a resume
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)  # plain Python, while the device works on the next chunk
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
