import re

import pytest
import yaml

from hotloop.run.folder import flattened
from support import ROOT, recipe_file


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("image_classif", ""),
        ("image_classif", "model=cnn optimizer=armijo schedule=piecewise data=mnist logger=wandb"),
        ("image_classif", "optimizer=polyak data=folder cluster=manual loop=jit"),
        ("resnet", "experiment=finetune cluster=slurm"),
        ("resnet", "data=idx"),
        ("flow", ""),
        ("mbar", ""),
        ("language_model", ""),
    ],
)
def test_help_explains_every_key(command, capsys, name, choices):
    folder = command(*choices.split(), "--help", recipe=recipe_file(name))
    printed = capsys.readouterr().out
    assert f"python recipes/{name}.py" in printed
    assert re.search(r"\n  loop=\w+ +auto graph jit manual scan\n", printed)
    assert re.search(r"\n  seed=0 +for everything random\n", printed)
    assert re.findall(r"\n  (\S+=\S*) *(?=\n(?!   ))", printed) == []
    assert not folder.exists()


def test_a_training_has_the_keys_of_any_resumable_run():
    resumable, training = (
        flattened(yaml.safe_load((ROOT / "conf" / name).read_text()))
        for name in ("resumable.yaml", "training.yaml")
    )
    assert {key: training[key] for key in resumable} == resumable
