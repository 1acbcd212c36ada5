"""Train or fine-tune a ResNet: state beyond parameters, randomness, and mixed precision.

python recipes/resnet.py loop=scan
python recipes/resnet.py experiment=finetune data.path=DIR
"""

from typing import Any, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.inputs import Accuracy, Count, Fraction
from hotloop.launch import Factory, Rates, TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Recorder, Start, Task
from hotloop.vision.accumulate import accumulator
from hotloop.vision.classification import Classification
from hotloop.vision.network import Trained, merged
from hotloop.vision.optimizers import for_inference, scheduled
from hotloop.vision.pretrained import starting_point
from hotloop.vision.settings import ImageSettings


class Config(ImageSettings, TrainingConfig):
    data: Factory[Any]
    augment: Factory[jax.Array]
    model: Factory[Any]
    optimizer: Factory[Any]
    schedule: Factory[Any]
    pretrained: str | None
    train: Trained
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
        params = for_inference(self.params, self.opt_state)
        return {"params": merged(self.frozen, params), "batch_stats": self.batch_stats}


def build(cfg: Config) -> Task:
    in_parts = accumulator(cfg.batch_size, cfg.accumulate, cfg.mesh)
    dataset = cfg.data()
    model, init = starting_point(cfg.model, dataset, cfg.train, cfg.pretrained)
    images = Classification(model, dataset, cfg.batch_size, cfg.target_accuracy, cfg.mesh)

    def optimizer(rates: Rates) -> Any:
        return scheduled(cfg.optimizer(**rates._asdict()), cfg.schedule(steps=cfg.steps))

    def loss_fn(params: Any, frozen: Any, stats: Any, batch: Any, key: jax.Array) -> Any:
        variables = {"params": merged(frozen, params), "batch_stats": stats}
        logits, stats = model.train(variables, batch.images, key)
        targets = jax.nn.one_hot(batch.labels, model.classes)
        targets = optax.smooth_labels(targets, cfg.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        return loss, (stats, {"loss": loss, "accuracy": (logits.argmax(-1) == batch.labels).mean()})

    def step(state: State, batch: Any, key: jax.Array) -> tuple[State, dict[str, Any]]:
        params, frozen, stats, opt_state, rates = state
        batch = batch._replace(images=cfg.augment(batch.images, key))  # a new key each step
        others = frozen, stats, batch, jax.random.fold_in(key, 1)
        grads, (stats, metrics) = in_parts(jax.grad(loss_fn, has_aux=True), params, *others)
        extras = {"value": metrics["loss"], "value_fn": lambda p: in_parts(loss_fn, p, *others)[0]}
        updates, opt_state = optimizer(rates).update(grads, opt_state, params, **extras)
        return State(optax.apply_updates(params, updates), frozen, stats, opt_state, rates), metrics

    def start(cfg: Config) -> Start:
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        params, frozen, stats = init(init_key)
        return Start(State(params, frozen, stats, init_opt(params), cfg.rates), images.data, key)

    init_opt = jax.jit(optimizer(cfg.rates).init)
    loop = Loop(step, images.sample, report=images.validate, until=images.reached, **dict(cfg.loop))
    return Task(loop, start, images.finish, source=images.source, weights=State._fields[:3])


@recipe(Config, build, config_path="../conf", config_name="resnet")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, task.source)
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
