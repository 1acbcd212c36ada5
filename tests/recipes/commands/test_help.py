import re

import pytest

from support import recipe_file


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
