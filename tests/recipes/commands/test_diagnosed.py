"""The recipes' own steps are healthy, so `diagnose` must not warn of them."""

import jax
import jax.numpy as jnp
import pytest

from hotloop.launch import load_recipe
from hotloop.measure import diagnose
from hotloop.measure.diagnosis import diagnose as diagnosis
from support import ROOT, recipe_file, slow

DEFAULTS = [file.stem for file in sorted(ROOT.glob("recipes/*.py")) if file.stem != "image_classif"]
OTHERS = [
    "image_classif model=cnn optimizer=armijo",
    "resnet model=resnet56",
    "flow layers=12",
    "mbar solver=adaptive",
]


@pytest.mark.parametrize("command", ["image_classif", *map(slow, DEFAULTS + OTHERS)])
def test_a_recipes_step_gets_no_warning(command, monkeypatch):
    monkeypatch.setattr(diagnosis, "measure_speed", lambda *_, **__: diagnosis.Speed(1, 1))
    name, *overrides = command.split()
    recipe = load_recipe(recipe_file(name))
    task = recipe.build(cfg := recipe.configure(*overrides))
    step, sample, *_ = task.loop.functions
    with task.scope():
        state, data, key = task.start(cfg)
        batch = jax.jit(sample)(data, key, jnp.int32(0)) if sample else data
        result = diagnose(step, state, batch, key)
    assert str(result).endswith("No fault found."), result
    assert result.speed
