"""No command overwrites a file of the user's."""

import pytest

from hotloop.inputs import InputError
from hotloop.run.folder import OUTPUTS, require_unused
from hotloop.sweep.ranking import rank
from hotloop.tools.compare.command import main as compare
from support import files_in, read_result, recipe_file, slow

OWN = b"mine\n"


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors", "metrics.csv", ".lock"])
@pytest.mark.parametrize("more", ["seed=0", "sweep.seeds=2", "resume=auto"])
def test_a_run_in_the_working_folder_spares_what_is_there(command, tmp_path, name, more):
    if (name, more) != ("model.safetensors", "sweep.seeds=2"):
        (tmp_path / name).write_bytes(OWN)
    else:
        (tmp_path / "1").mkdir()
        (tmp_path / (name := f"1/{name}")).write_bytes(OWN)
    with pytest.raises(SystemExit, match=r"already holds|not the config of a run"):
        command("steps=2", more, folder=".")
    assert (tmp_path / name).read_bytes() == OWN


def test_other_files_may_stay(command, tmp_path):
    (tmp_path / ".hydra").mkdir()
    for name in ("notes.txt", ".hydra/config.yaml"):
        (tmp_path / name).write_bytes(OWN)
    before = files_in(tmp_path)
    command("steps=2", folder=".")
    assert before.items() <= files_in(tmp_path).items()
    assert read_result(tmp_path)["steps"] == 2


@pytest.mark.plots
@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("image_classif", "steps=2"),
        ("mbar", "convergence=2"),
        slow("flow", "steps=10 every=10 ensemble=2 layers=1"),
    ],
)
def test_every_file_that_a_recipe_writes_is_guarded(command, tmp_path, name, work):
    written = files_in(command(*work.split(), recipe=recipe_file(name)))
    visible = [each for each in written if not each.startswith(".")]
    assert set(visible) & set(OUTPUTS)
    for number, each in enumerate(visible):
        (file := tmp_path / f"own{number}" / each).parent.mkdir(parents=True)
        file.write_bytes(OWN)
        with pytest.raises(InputError, match="already holds"):
            require_unused(tmp_path / f"own{number}")


def test_rank_replaces_only_its_own_table(stored):
    folder = stored("steps=2")
    assert rank(folder) == rank(folder)
    (folder / "ranking.csv").write_bytes(OWN)
    with pytest.raises(InputError, match=r"already holds ranking\.csv"):
        rank(folder)


@pytest.mark.parametrize("name", ["compare.json", "compare.png"])
def test_compare_refuses_a_folder_with_its_names(tmp_path, name):
    (tmp_path / name).write_bytes(OWN)
    with pytest.raises(SystemExit, match=f"already holds {name}"):
        compare(["image_classif", "--out", str(tmp_path)])
