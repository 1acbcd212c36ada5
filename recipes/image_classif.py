"""Train an image classifier: one step, run op by op, jitted or scanned.

python recipes/image_classif.py loop=scan
python recipes/image_classif.py loop=jit model=cnn optimizer=sgd data=folder data.path=DIR
"""

from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import optax
from pydantic import Field

from hotloop.inputs import Count, NonNegative, Positive
from hotloop.loop import Loop, minibatch
from hotloop.run import Factory, Run, RunConfig, recipe
from hotloop.vision import saved
from hotloop.vision.data import Data, Dataset, Examples
from hotloop.vision.models import require_fit
from hotloop.vision.results import final_scores
from hotloop.vision.scores import validation

Metrics = dict[str, jax.Array]


class Config(RunConfig):
    """The keys of conf/image_classif.yaml, checked before anything runs."""

    data: Factory[Dataset]
    model: Factory[nn.Module]
    optimizer: Factory[Any]
    schedule: Factory[Any]
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    target_accuracy: Annotated[float, Field(gt=0, le=1)] | None


class State(NamedTuple):
    params: Any
    opt_state: Any


class Training:
    """Pure functions of arrays. None of them knows which loop will run it."""

    def __init__(self, cfg: Config, classes: int) -> None:
        self.cfg = cfg
        self.model: Any = cfg.model(classes)
        self.optimizer = optax.chain(
            cfg.optimizer(cfg.lr, cfg.weight_decay), cfg.schedule(cfg.steps)
        )

    def init(self, key: jax.Array, images: jax.Array) -> State:
        params = self.model.init(key, images)
        return State(params, self.optimizer.init(params))

    def sample(self, data: Data, key: jax.Array, step_number: jax.Array) -> Any:
        return minibatch(data.train, key, step_number, self.cfg.batch_size)

    def step(self, state: State, batch: Examples, key: jax.Array) -> tuple[State, Metrics]:
        def loss_fn(params: Any) -> tuple[jax.Array, jax.Array]:
            logits = self.model.apply(params, batch.images, key)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return losses.mean(), (logits.argmax(-1) == batch.labels).mean()

        (loss, accuracy), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
        # Polyak's step needs the loss, and a line search the function. The others ignore both.
        extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_fn(params)[0]}
        updates, opt_state = self.optimizer.update(grads, state.opt_state, state.params, **extras)
        params = optax.apply_updates(state.params, updates)
        return State(params, opt_state), {"loss": loss, "accuracy": accuracy}

    def report(self, state: State, data: Data) -> Metrics:
        return validation(self.model.apply, state.params, data)

    def until(self, state: State, report: Metrics) -> jax.Array | bool:
        target = self.cfg.target_accuracy
        return target is not None and report["valid_accuracy"] >= target


@recipe(Config, config_path="../conf", config_name="image_classif")
def main(cfg: Config) -> None:
    dataset = cfg.data()
    data = dataset.for_training(cfg.batch_size, cfg.target_accuracy)
    training = Training(cfg, len(dataset.classes))
    require_fit(training.model, dataset.train.images[:1])

    init_key, loop_key = jax.random.split(jax.random.key(cfg.seed))
    state = jax.jit(training.init)(init_key, dataset.train.images[:1])
    loop = Loop(
        training.step,
        training.sample,
        report=training.report,
        until=training.until,
        **dict(cfg.loop),
    )

    run = Run(cfg.logger())
    with run.watching(loop):
        for chunk in loop.run(state, data, loop_key, steps=cfg.steps, every=cfg.every):
            run.log(chunk)  # plain Python, while the device works on the next chunk

    saved.save(training.model, chunk.state.params, dataset, run.folder)
    result, confusion = final_scores(training.model, chunk.state.params, dataset)
    run.finish(result | chunk.report, confusion=confusion)


if __name__ == "__main__":
    main()
