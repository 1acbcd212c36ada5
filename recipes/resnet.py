"""Train or fine-tune a ResNet: state beyond parameters, randomness, and mixed precision.

python recipes/resnet.py loop=scan
python recipes/resnet.py experiment=finetune data.path=DIR
"""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax
import optax
from pydantic import AfterValidator, Field

from hotloop.inputs import Count, Fraction, InputError, NonNegative, Positive
from hotloop.loop import Loop, minibatch
from hotloop.run import Factory, Run, RunConfig, recipe
from hotloop.vision import saved
from hotloop.vision.accumulate import accumulated
from hotloop.vision.data import Dataset, Examples
from hotloop.vision.optimizers import gradient_only
from hotloop.vision.pretrained import starting_point
from hotloop.vision.results import final_scores
from hotloop.vision.scores import validation


class Config(RunConfig):
    """The keys of conf/resnet.yaml, checked before anything runs."""

    data: Factory[Dataset]
    augment: Factory[jax.Array]
    model: Factory[Any]
    optimizer: Annotated[Factory[Any], AfterValidator(gradient_only)]
    schedule: Factory[Any]
    pretrained: str | None
    train: Literal["all", "head"]
    batch_size: Count
    accumulate: Count
    lr: Positive
    weight_decay: NonNegative
    label_smoothing: Fraction
    target_accuracy: Annotated[float, Field(gt=0, le=1)] | None


class State(NamedTuple):
    params: Any  # float32, whatever precision the model computes in
    frozen: Any  # parameters that get no gradient, and so cost no backward pass
    batch_stats: Any  # changed by the forward pass, not by the optimizer
    opt_state: Any

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.frozen | self.params, "batch_stats": self.batch_stats}


class Training:
    def __init__(self, cfg: Config, model: Any) -> None:
        self.cfg, self.model = cfg, model
        self.optimizer = optax.chain(
            cfg.optimizer(cfg.lr, cfg.weight_decay), cfg.schedule(cfg.steps)
        )
        target = cfg.target_accuracy
        self.loop = Loop(
            self.step,
            lambda data, key, number: minibatch(data.train, key, number, cfg.batch_size),
            report=lambda state, data: validation(model.apply, state.variables, data),
            until=lambda state, report: target is not None and report["valid_accuracy"] >= target,
            **dict(cfg.loop),
        )

    def init(self, variables: Any) -> State:
        frozen = dict(variables["params"])
        params = {
            name: frozen.pop(name) for name in list(frozen) if self.cfg.train in ("all", name)
        }
        return State(params, frozen, variables["batch_stats"], jax.jit(self.optimizer.init)(params))

    def loss(self, params: Any, frozen: Any, stats: Any, batch: Examples) -> tuple[Any, Any]:
        variables, train = {"params": frozen | params, "batch_stats": stats}, not frozen
        logits, changed = self.model.apply(variables, batch.images, train, mutable="batch_stats")
        targets = jax.nn.one_hot(batch.labels, logits.shape[-1])
        targets = optax.smooth_labels(targets, self.cfg.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        metrics = {"loss": loss, "accuracy": (logits.argmax(-1) == batch.labels).mean()}
        return loss, (changed["batch_stats"], metrics)

    def step(self, state: State, batch: Examples, key: jax.Array) -> tuple[State, Any]:
        batch = batch._replace(images=self.cfg.augment(batch.images, key))  # a new key each step
        of_part = partial(jax.grad(self.loss, has_aux=True), state.params, state.frozen)
        gradient = accumulated(of_part, self.cfg.accumulate)
        grads, (stats, metrics) = gradient(state.batch_stats, batch)
        updates, opt_state = self.optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        return State(params, state.frozen, stats, opt_state), metrics


@recipe(Config, config_path="../conf", config_name="resnet")
def main(cfg: Config) -> None:
    if cfg.batch_size % cfg.accumulate:
        raise InputError(f"accumulate={cfg.accumulate} does not divide batch_size={cfg.batch_size}")
    if cfg.train == "head" and not cfg.pretrained:
        raise InputError("train=head needs pretrained weights for the rest")
    dataset = cfg.data()
    data = dataset.for_training(cfg.batch_size, cfg.target_accuracy)

    init_key, loop_key = jax.random.split(jax.random.key(cfg.seed))
    model = cfg.model(len(dataset.classes))
    model, variables = starting_point(model, data.train.images[:1], init_key, cfg.pretrained)
    training = Training(cfg, model)
    state, loop = training.init(variables), training.loop

    run = Run(cfg.logger())
    with run.watching(loop):
        for chunk in loop.run(state, data, loop_key, steps=cfg.steps, every=cfg.every):
            run.log(chunk)

    saved.save(model, chunk.state.variables, dataset, run.folder)
    result, confusion = final_scores(model, chunk.state.variables, dataset)
    run.finish(result | chunk.report, confusion=confusion)


if __name__ == "__main__":
    main()
