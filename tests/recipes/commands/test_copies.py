"""Each recipe as a project of its own, in an environment with only its requirements."""

import shutil
import subprocess
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hotloop.tools.copying.command import main as copy
from hotloop.tools.copying.project import QUICK_RUN, project_files
from support import ROOT, files_in, read_metrics, read_result, recipe_file


def with_dependencies(lines):
    waiting, seen = list(map(Requirement, lines)), set()
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in {(name, extra) for extra in ("", *wanted.extras)} - seen:
            seen.add(extra)
            needs = map(Requirement, metadata.requires(name) or [])
            waiting += [r for r in needs if not r.marker or r.marker.evaluate({"extra": extra[1]})]
    return {name for name, _ in seen}


def environment_for(project):
    """What pip would install, linked from this environment, so that no network is needed."""
    lines = (project / "requirements.txt").read_text().splitlines()
    names, folder = with_dependencies(x for x in lines if x and x[0] != "#"), project / ".venv"
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for distribution in map(metadata.distribution, names):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return folder / "bin/python", names


@pytest.mark.slow
@pytest.mark.plots
@pytest.mark.optimized
@pytest.mark.parametrize("name", QUICK_RUN)
def test_a_copy_runs_alone_and_gives_the_same_result(command, tmp_path, name):
    copy([name, str(project := tmp_path / "my project")])
    python, installed = environment_for(project)
    assert "hotloop" not in installed
    if name == "mbar":
        assert not installed & {"flax", "optax", "tensorflow-datasets", "orbax-checkpoint"}

    def run(*arguments):
        return subprocess.run([python, *arguments], cwd=project, check=True, timeout=600)

    run(f"{name}.py", *QUICK_RUN[name], "hydra.run.dir=out", "logger=wandb", "utilization=false")
    original = command(*QUICK_RUN[name], recipe=recipe_file(name))
    assert read_result(project / "out")["result"] == read_result(original)["result"]
    assert read_metrics(project / "out") == read_metrics(original)
    assert list(project.glob("out/wandb/offline-run-*"))
    run("test_smoke.py")
    if name == "image_classif":
        run("rank.py", "out")
        run("predict.py", "out", "out/curves.png")
    if name == "language_model":
        run("sample.py", "out")


@pytest.mark.parametrize(
    ("name", "absent"),
    [
        ("mbar", "vision flows compare copying training.yaml optimizer"),
        ("flow", "vision mbar compare diagnosis.py model"),
        ("language_model", "vision mbar flows compare sgd.yaml"),
        ("image_classif", "mbar flows resnet20.yaml finetune.yaml"),
        ("resnet", "mbar flows mlp.yaml image_classif.yaml"),
    ],
)
def test_a_copy_has_nothing_of_the_other_recipes(name, absent):
    assert not {part for path in project_files(name) for part in path.parts} & set(absent.split())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for dest, message in ((tmp_path, "is not empty"), (tmp_path / "README.md", "Not a directory")):
        with pytest.raises(SystemExit, match=message):
            copy(["mbar", str(dest)])
    assert files_in(tmp_path) == {"README.md": b"mine"}


def test_the_engines_folder_runs_its_page_alone(tmp_path):
    shutil.copytree(ROOT / "common/hotloop/loop", tmp_path / "loop")
    (tmp_path / "requirements.txt").write_text("jax")
    python, _ = environment_for(tmp_path)
    example = (ROOT / "docs/engine.md").read_text().split("```python")[1].split("```")[0]
    program = example.replace("hotloop.loop", "loop")
    printed = subprocess.check_output([python, "-c", program], cwd=tmp_path, text=True)
    assert "CONVERGED" in printed
