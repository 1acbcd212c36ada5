"""Train an image classifier: one step, run op by op, jitted or scanned.

python recipes/image_classif.py loop=scan
python recipes/image_classif.py loop=jit model=cnn optimizer=sgd data=folder data.path=DIR
"""

from typing import Any, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.inputs import Accuracy
from hotloop.launch import Factory, Rates, TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Recorder, Start, Task
from hotloop.vision.classification import Classification, network_for
from hotloop.vision.data import Dataset, Examples
from hotloop.vision.network import Trained, merged
from hotloop.vision.optimizers import for_inference, scheduled
from hotloop.vision.settings import ImageSettings


class Config(ImageSettings, TrainingConfig):
    data: Factory[Dataset]
    model: Factory[Any]
    optimizer: Factory[Any]
    schedule: Factory[Any]
    train: Trained = "all"
    target_accuracy: Accuracy | None
    objective: Literal["valid_loss", "valid_accuracy"] = "valid_loss"


class State(NamedTuple):
    params: Any
    frozen: Any  # what gets no gradient: BatchNorm's statistics, and the body if train=head
    opt_state: Any
    rates: Rates  # arrays, not constants: one program then serves a whole sweep

    @property
    def variables(self) -> Any:
        return merged(self.frozen, for_inference(self.params, self.opt_state))


def build(cfg: Config) -> Task:
    dataset = cfg.data()
    model = network_for(cfg.model, dataset, cfg.train)  # of Linen, NNX or Equinox
    images = Classification(model, dataset, cfg.batch_size, cfg.target_accuracy, cfg.mesh)

    def optimizer(rates: Rates) -> Any:
        return scheduled(cfg.optimizer(**rates._asdict()), cfg.schedule(steps=cfg.steps))

    def step(state: State, batch: Examples, key: jax.Array) -> tuple[State, dict[str, Any]]:
        def loss_fn(params: Any) -> tuple[jax.Array, Any]:
            logits, stats = model.train(merged(frozen, params), batch.images, key)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return losses.mean(), (stats, (logits.argmax(-1) == batch.labels).mean())

        params, frozen, opt_state, rates = state
        (loss, (stats, accuracy)), grads = jax.value_and_grad(loss_fn, has_aux=True)(params)
        # Polyak's step needs the loss, and a line search the function. The others ignore both.
        extras = {"value": loss, "value_fn": lambda params: loss_fn(params)[0]}
        updates, opt_state = optimizer(rates).update(grads, opt_state, params, **extras)
        params, frozen = optax.apply_updates(params, updates), frozen | {"batch_stats": stats}
        return State(params, frozen, opt_state, rates), {"loss": loss, "accuracy": accuracy}

    @jax.jit
    def init(key: jax.Array, example: jax.Array, rates: Rates) -> State:
        params, frozen = model.split(model.init(key, example))
        return State(params, frozen, optimizer(rates).init(params), rates)

    def start(cfg: Config) -> Start:
        init_key, key = jax.random.split(jax.random.key(cfg.seed))
        return Start(init(init_key, dataset.example, cfg.rates), images.data, key)

    loop = Loop(step, images.sample, report=images.validate, until=images.reached, **dict(cfg.loop))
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
