"""Train an image classifier: one step, run op by op, jitted or scanned.

python recipes/image_classif.py loop=scan
python recipes/image_classif.py loop=jit model=cnn optimizer=sgd data=folder data.path=DIR
"""

from typing import Any, Literal, NamedTuple

import jax
import optax

from hotloop.inputs import Accuracy
from hotloop.loop import Loop
from hotloop.run import Factory, Rates, Runs, Start, TrainingConfig, TrainingRun, recipe
from hotloop.vision import saved
from hotloop.vision.data import Data, Dataset, Examples, sample_batch
from hotloop.vision.models import require_fit
from hotloop.vision.results import final_scores
from hotloop.vision.scores import reached, validation

Metrics = dict[str, jax.Array]


class Config(TrainingConfig):
    """The keys of conf/image_classif.yaml, checked before anything runs."""

    data: Factory[Dataset]
    model: Factory[Any]
    optimizer: Factory[Any]
    schedule: Factory[Any]
    target_accuracy: Accuracy | None
    objective: Literal["valid_loss", "valid_accuracy"] = "valid_loss"


class State(NamedTuple):
    params: Any
    opt_state: Any
    rates: Rates  # arrays, not constants: one program then serves a whole sweep


class Training:
    """Pure functions of arrays. None of them knows which loop will run it."""

    def __init__(self, cfg: Config, classes: int) -> None:
        self.cfg, self.model = cfg, cfg.model(classes)
        self.loop = Loop(
            self.step,
            self.sample,
            report=lambda state, data: validation(self.model.apply, state.params, data),
            until=lambda state, report: reached(report, cfg.target_accuracy),
            **dict(cfg.loop),
        )

    def optimizer(self, rates: Rates) -> Any:
        return optax.chain(self.cfg.optimizer(*rates), self.cfg.schedule(self.cfg.steps))

    def init(self, key: jax.Array, images: jax.Array, rates: Rates | None = None) -> State:
        params, rates = self.model.init(key, images), rates or self.cfg.rates
        return State(params, self.optimizer(rates).init(params), rates)

    def sample(self, data: Data, key: jax.Array, step_number: jax.Array) -> Examples:
        return sample_batch(data.train, key, step_number, self.cfg.batch_size)

    def step(self, state: State, batch: Examples, key: jax.Array) -> tuple[State, Metrics]:
        def loss_fn(params: Any) -> tuple[jax.Array, jax.Array]:
            logits = self.model.apply(params, batch.images, key)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return losses.mean(), (logits.argmax(-1) == batch.labels).mean()

        params, opt_state, rates = state
        (loss, accuracy), grads = jax.value_and_grad(loss_fn, has_aux=True)(params)
        # Polyak's step needs the loss, and a line search the function. The others ignore both.
        extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_fn(params)[0]}
        updates, opt_state = self.optimizer(rates).update(grads, opt_state, params, **extras)
        params = optax.apply_updates(params, updates)
        return State(params, opt_state, rates), {"loss": loss, "accuracy": accuracy}


@recipe(Config, config_path="../conf", config_name="image_classif")
def main(cfg: Config) -> float | None:
    runs = Runs(cfg)  # one, or the members of a sweep
    dataset = cfg.data()
    data = dataset.for_training(cfg.batch_size, cfg.target_accuracy, runs.mesh)
    training = Training(cfg, len(dataset.classes))
    model, init = training.model, jax.jit(training.init)
    require_fit(model, dataset.example)

    def start(run: TrainingRun) -> Start:
        init_key, loop_key = jax.random.split(jax.random.key(run.cfg.seed))
        return Start(init(init_key, dataset.example, run.cfg.rates), data, loop_key)

    for run, chunk in runs.chunks(training.loop, start, source=dataset.train):
        run.log(chunk)  # plain Python, while the device works on the next chunk

    for run in runs:
        run.store(lambda state, folder: saved.save(model, state.params, dataset, folder))
        result, confusion = final_scores(model, run.last.state.params, dataset, runs.mesh)
        run.finish(result | run.last.report, confusion=confusion)
    return runs.objective()


if __name__ == "__main__":
    main()
