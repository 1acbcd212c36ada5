"""Train or fine-tune a ResNet: state beyond parameters, randomness, and mixed precision.

python recipes/resnet.py loop=scan
python recipes/resnet.py experiment=finetune data.path=DIR
"""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax
import optax
from pydantic import AfterValidator

from hotloop.inputs import Accuracy, Count, Fraction, InputError
from hotloop.loop import Loop
from hotloop.run import Factory, Rates, Runs, Start, TrainingConfig, TrainingRun, recipe
from hotloop.vision import saved
from hotloop.vision.accumulate import accumulated, require_equal_parts
from hotloop.vision.data import Dataset, Examples, sample_batch
from hotloop.vision.optimizers import gradient_only
from hotloop.vision.pretrained import initializer
from hotloop.vision.results import final_scores
from hotloop.vision.scores import reached, validation


class Config(TrainingConfig):
    """The keys of conf/resnet.yaml, checked before anything runs."""

    data: Factory[Dataset]
    augment: Factory[jax.Array]
    model: Factory[Any]
    optimizer: Annotated[Factory[Any], AfterValidator(gradient_only)]
    schedule: Factory[Any]
    pretrained: str | None
    train: Literal["all", "head"]
    accumulate: Count
    label_smoothing: Fraction
    target_accuracy: Accuracy | None
    objective: Literal["valid_loss", "valid_accuracy"] = "valid_loss"


class State(NamedTuple):
    params: Any  # float32, whatever precision the model computes in
    frozen: Any  # parameters that get no gradient, and so cost no backward pass
    batch_stats: Any  # changed by the forward pass, not by the optimizer
    opt_state: Any
    rates: Rates

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.frozen | self.params, "batch_stats": self.batch_stats}


class Training:
    def __init__(self, cfg: Config, model: Any) -> None:
        self.cfg, self.model = cfg, model
        self.init_optimizer = jax.jit(self.optimizer(cfg.rates).init)
        self.loop = Loop(
            self.step,
            lambda data, key, number: sample_batch(data.train, key, number, cfg.batch_size),
            report=lambda state, data: validation(model.apply, state.variables, data),
            until=lambda state, report: reached(report, cfg.target_accuracy),
            **dict(cfg.loop),
        )

    def optimizer(self, rates: Rates) -> Any:
        return optax.chain(self.cfg.optimizer(*rates), self.cfg.schedule(self.cfg.steps))

    def init(self, variables: Any, rates: Rates | None = None) -> State:
        frozen, rates = dict(variables["params"]), rates or self.cfg.rates
        params = {name: frozen.pop(name) for name in [*frozen] if self.cfg.train in ("all", name)}
        return State(params, frozen, variables["batch_stats"], self.init_optimizer(params), rates)

    def loss(self, params: Any, frozen: Any, stats: Any, batch: Examples) -> tuple[Any, Any]:
        variables, train = {"params": frozen | params, "batch_stats": stats}, not frozen
        logits, changed = self.model.apply(variables, batch.images, train, mutable="batch_stats")
        targets = jax.nn.one_hot(batch.labels, logits.shape[-1])
        targets = optax.smooth_labels(targets, self.cfg.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        metrics = {"loss": loss, "accuracy": (logits.argmax(-1) == batch.labels).mean()}
        return loss, (changed["batch_stats"], metrics)

    def step(self, state: State, batch: Examples, key: jax.Array) -> tuple[State, Any]:
        params, frozen, stats, opt_state, rates = state
        batch = batch._replace(images=self.cfg.augment(batch.images, key))  # a new key each step
        of_part = partial(jax.grad(self.loss, has_aux=True), params, frozen)
        grads, (stats, metrics) = accumulated(of_part, self.cfg.accumulate)(stats, batch)
        updates, opt_state = self.optimizer(rates).update(grads, opt_state, params)
        return State(optax.apply_updates(params, updates), frozen, stats, opt_state, rates), metrics


@recipe(Config, config_path="../conf", config_name="resnet")
def main(cfg: Config) -> float | None:
    runs = Runs(cfg)  # one, or the members of a sweep
    require_equal_parts(cfg.batch_size, cfg.accumulate, runs.mesh)
    if cfg.train == "head" and not cfg.pretrained:
        raise InputError("train=head needs pretrained weights for the rest")
    dataset = cfg.data()
    data = dataset.for_training(cfg.batch_size, cfg.target_accuracy, runs.mesh)
    model, variables = initializer(cfg.model(len(dataset.classes)), dataset.example, cfg.pretrained)
    training = Training(cfg, model)

    def start(run: TrainingRun) -> Start:
        init_key, loop_key = jax.random.split(jax.random.key(run.cfg.seed))
        return Start(training.init(variables(init_key), run.cfg.rates), data, loop_key)

    for run, chunk in runs.chunks(training.loop, start, source=dataset.train):
        run.log(chunk)

    for run in runs:
        run.store(lambda state, folder: saved.save(model, state.variables, dataset, folder))
        result, confusion = final_scores(model, run.last.state.variables, dataset, runs.mesh)
        run.finish(result | run.last.report, confusion=confusion)
    return runs.objective()


if __name__ == "__main__":
    main()
