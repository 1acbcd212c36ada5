"""Score a saved model on labelled images, and draw its confusion matrix and worst mistakes."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.compilation import set_compilation_cache
from hotloop.files import expanded, save_csv, save_figure, save_json, shipped, shipped_recipes
from hotloop.inputs import InputError
from hotloop.launch import Factory, load_recipe
from hotloop.launch.command_line.arguments import key_of, quoted
from hotloop.launch.config import Section, parse_config
from hotloop.plots.confusion import MOST_CLASSES_NAMED, plot_confusion
from hotloop.plots.mistakes import MOST_DRAWN, Mistake, plot_mistakes
from hotloop.run.folder import CONFIG_FILE
from hotloop.run.results import strict_json
from hotloop.run.stored import open_run, run_folder_of
from hotloop.tools.images import cases, evaluation
from hotloop.tools.images.cases import Chosen
from hotloop.tools.images.evaluation import Prediction
from hotloop.tools.images.inference import classifier_for, parser_for
from hotloop.tools.recipe_options import ending_with_one_message, out_folder
from hotloop.vision.data import idx, load_folder
from hotloop.vision.data.holdout.splits import WORDS
from hotloop.vision.data.listing import Layout
from hotloop.vision.results import scores_of
from hotloop.vision.saved import Classifier

FORMAT = 1
FILES = "evaluation.json", "mistakes.csv", "confusion.png", "mistakes.png"


class _Loader(Section):
    """Checks the keys that come from a stored run."""

    data: Factory[Any]


def main(prog: str | None = None) -> None:
    parser = parser_for(prog, __doc__)
    add = parser.add_argument
    add("data", nargs="+", help="a folder, a name such as mnist, or a recipe's data= and data.KEY=")
    add("--split", choices=[*WORDS, "all"], help="default: test; all of a folder that has none")
    add("--out", type=Path, metavar="DIR", help="default: outputs/evaluate/TIME")
    args = parser.parse_intermixed_args()
    set_compilation_cache(True)
    with ending_with_one_message():
        keys = _keys(args.data)
        load = load_recipe(shipped_recipes()["image_classif"]).configure(*keys).data
        classifier = classifier_for(args.model, args.trust)
        model = None if classifier.timm else expanded(args.model)
        load.keywords.update(_as_the_run_had(model, load, list(map(key_of, keys))))
        split, found, official = _chosen(classifier, model, load, args.split)
        numbers = evaluation.numbers_by_name(classifier, sorted({case.label for case in found}))
        known = [case for case in found if case.label in numbers]
        wanted = [case for case in known if not case.is_seen or split == "train"]
        if not wanted:
            raise InputError(
                f"the model was trained on all {len(known):,} of these images, or on their copies, "
                "so they give no score. --split train scores a run's own training set."
            )
        out = out_folder("evaluate", args.out, *FILES)
        tried = known if official else wanted
        every = evaluation.predictions(classifier, tried, numbers)
        if not (predictions := [x for x in every if not x.case.is_seen or split == "train"]):
            raise InputError("none of the images could be read")

        record = {"format": FORMAT, "model": args.model, "split": split}
        record |= _scores(predictions) | (_scores(every, "official_") if official else {})
        record |= {
            "classes": _by_class(predictions, classifier.classes),
            "of_unknown_classes": len(found) - len(known),
            "unreadable": len(tried) - len(every),
            "trained_on": sum(case.is_seen for case in known) if model else None,
        }
        _print(record)
        _save_mistakes(predictions, classifier.classes, out)
        _save_confusion(predictions, classifier.classes, out)
        save_json(record, out / "evaluation.json")
        print(f"Results are in {out}", file=sys.stderr)
    if record["unreadable"]:
        sys.exit(f"error: {record['unreadable']:,} images could not be read, and are not scored")


def _keys(arguments: list[str]) -> list[str]:
    """As a recipe would be given them."""
    first, *keys = arguments
    path, names = expanded(first), [file.stem for file in shipped("conf").glob("data/*.yaml")]
    if path.is_dir():
        kind = "idx" if idx.holds_a_set(path) else "folder"
        chosen = [f"data={kind}", f"data.path={quoted(str(path))}"]
    elif path.is_file() and path.suffix.lower() in (".csv", ".tsv"):
        table = f"data.labels={quoted(str(path.absolute()))}"
        chosen = ["data=folder", f"data.path={quoted(str(path.parent))}", table]
    elif first in names:
        chosen = [f"data={first}"]
    elif any(key_of(each) == "data" and "=" in each for each in arguments):
        chosen, keys = [], arguments
    else:
        raise InputError(
            f"{first!r} is not a folder of images, a CSV file of labels, or one of "
            f"{', '.join(sorted(names))}"
        )
    if others := [key for key in keys if key_of(key).split(".")[0] != "data" or "=" not in key]:
        raise InputError(f"{others[0]!r}: after the data come only its keys, such as data.labels=")
    return chosen + keys


def _as_the_run_had(model: Path | None, load: Any, typed: list[str]) -> dict[str, Any]:
    """The keys that decided a run's split, so that `--split test` is that run's test set."""
    if not (model and ((folder := run_folder_of(model)) / CONFIG_FILE).is_file()):
        return {}
    stored = open_run(folder).config.get("data")
    if not (isinstance(stored, dict) and stored.get("_target_") == load.target):
        return {}
    names = ["split", "valid", "upright"]
    paths = [expanded(str(each.get("path"))).resolve() for each in (stored, load.keywords)]
    if paths[0] == paths[1]:  # these are about its tables and its names
        names += [*Layout._fields, "official"]
    taken = {x: stored[x] for x in names if x in stored and f"data.{x}" not in typed}
    checked: Any = parse_config(_Loader, {"data": {"_target_": load.target, **taken}}).data
    return checked.keywords


def _chosen(classifier: Classifier, model: Path | None, load: Any, split: str | None) -> Chosen:
    if load.func is load_folder:
        if load.keywords["range"] or load.keywords["size"]:
            raise InputError("the model decides data.size and data.range: leave them out")
        return cases.in_folder(classifier, model, split, load.keywords)
    height, width, _ = classifier.image_shape
    if load.keywords.get("size", 0) is None and height == width:
        load.keywords["size"] = height
    return cases.in_dataset(classifier, model, split or "test", load())


def _scores(predictions: list[Prediction], prefix: str = "") -> dict[str, Any]:
    losses = np.array([x.loss for x in predictions])
    right = np.array([x.label == x.predicted for x in predictions])
    families = np.array([x.case.family for x in predictions])
    return strict_json(scores_of(losses, right, families, prefix))


def _by_class(predictions: list[Prediction], classes: list[str]) -> dict[str, Any]:
    by_label = defaultdict(list)
    for prediction in predictions:
        by_label[prediction.label].append(prediction)
    return {classes[label]: _scores(by_label[label]) for label in sorted(by_label)}


def _print(record: dict[str, Any]) -> None:
    def with_interval(name: str) -> str:
        value, interval = record[name], record[f"{name}_interval"]
        shown = f"{np.inf if value is None else value:.4f}"
        return shown + ("  (95% interval {:.4f} to {:.4f})".format(*interval) if interval else "")

    part = "" if record["split"] == "all" else f" of the {WORDS[record['split']]} set"
    if (left_out := record["trained_on"]) and record["split"] != "train":
        part += f", without {left_out:,} that the model has seen"
    if left_out := record["of_unknown_classes"]:
        part += f", without {left_out:,} of other classes"
    print(f"images    {record['examples']:,}{part}")
    print(f"loss      {with_interval('loss')}")
    print(f"accuracy  {with_interval('accuracy')}", flush=True)
    if (count := record.get("official_examples", 0)) > record["examples"]:
        print(f"official  {with_interval('official_accuracy')} on all {count:,}", flush=True)


def _save_mistakes(predictions: list[Prediction], classes: list[str], out: Path) -> None:
    wrong = sorted((x for x in predictions if x.label != x.predicted), key=lambda x: -x.loss)
    rows, worst = [("file", "true", "predicted", "probability", "loss")], list[Mistake]()
    for case, label, predicted, probability, loss in wrong:
        names = case.name, classes[label], classes[predicted]
        rows.append((*names, f"{probability:.4f}", f"{loss:.4f}"))
        if len(worst) < MOST_DRAWN:
            worst.append(Mistake(case.read(), *names, probability))
    save_csv(rows, out / "mistakes.csv")
    save_figure(plot_mistakes(worst, len(wrong)), out / "mistakes.png")


def _save_confusion(predictions: list[Prediction], classes: list[str], out: Path) -> None:
    pairs = np.array([(x.label, x.predicted) for x in predictions])
    # Of very many classes, only those that occur.
    shown = np.unique(pairs) if len(classes) > MOST_CLASSES_NAMED else np.arange(len(classes))
    labels, predicted = np.searchsorted(shown, pairs).T
    figure = plot_confusion(labels, predicted, [classes[number] for number in shown])
    figure.axes[0].set_title(f"{np.mean(labels == predicted):.1%} of {len(labels):,} correct")
    save_figure(figure, out / "confusion.png")
