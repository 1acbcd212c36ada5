"""Score a saved model on labelled images, and draw its confusion matrix and worst mistakes."""

import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.compilation import set_compilation_cache
from hotloop.files import expanded, save_csv, save_figure, save_json, shipped, shipped_recipes
from hotloop.inputs import InputError
from hotloop.launch import load_recipe
from hotloop.launch.command_line.arguments import key_of, quoted
from hotloop.plots.confusion import MOST_CLASSES_NAMED, plot_confusion
from hotloop.plots.mistakes import MOST_DRAWN, Mistake, plot_mistakes
from hotloop.run.stored import run_folder_of
from hotloop.tools.images import evaluation
from hotloop.tools.images.evaluation import Case, Prediction
from hotloop.tools.images.inference import classifier_for, parser_for
from hotloop.tools.recipe_options import ending_with_one_message, out_folder
from hotloop.vision.data import idx, load_folder
from hotloop.vision.data.census import WORDS
from hotloop.vision.saved import Classifier

FORMAT = 1
FILES = "evaluation.json", "mistakes.csv", "confusion.png", "mistakes.png"

log = logging.getLogger(__name__)


def main(prog: str | None = None) -> None:
    parser = parser_for(prog, __doc__)
    add = parser.add_argument
    add("data", nargs="+", help="a folder, a name such as mnist, or a recipe's data= and data.KEY=")
    add("--split", choices=[*WORDS, "all"], help="default: test; all of a folder that has none")
    add("--out", type=Path, metavar="DIR", help="default: outputs/evaluate/TIME")
    args = parser.parse_intermixed_args()
    set_compilation_cache(True)
    with ending_with_one_message():
        load = load_recipe(shipped_recipes()["image_classif"]).configure(*_keys(args.data)).data
        classifier = classifier_for(args.model, args.trust)
        split, cases = _cases(classifier, load, args.split)
        numbers = evaluation.numbers_by_name(classifier, sorted({case.label for case in cases}))
        known = [case for case in cases if case.label in numbers]
        out = out_folder("evaluate", args.out, *FILES)
        if not (predictions := evaluation.predictions(classifier, known, numbers)):
            raise InputError("none of the images could be read")

        record = {"format": FORMAT, "model": args.model, "split": split}
        record |= _scores(predictions, classifier.classes)
        record |= {
            "of_unknown_classes": len(cases) - len(known),
            "unreadable": len(known) - len(predictions),
            "trained_on": evaluation.trained_on(known, run_folder_of(expanded(args.model))),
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


def _cases(classifier: Classifier, load: Any, split: str | None) -> tuple[str, list[Case]]:
    if load.func is load_folder:
        if load.keywords["range"] or load.keywords["size"]:
            raise InputError("the model decides data.size and data.range: leave them out")
        split, cases = evaluation.cases_in_folder(classifier, split, load.keywords)
    else:
        height, width, _ = classifier.image_shape
        if load.keywords.get("size", 0) is None and height == width:
            load.keywords["size"] = height
        cases = evaluation.cases_in_dataset(classifier, split := split or "test", load())
    if not cases:
        raise InputError(f"the data has no {split} split")
    return split, cases


def _scores(predictions: list[Prediction], classes: list[str]) -> dict[str, Any]:
    labels, predicted, losses = np.array([(x.label, x.predicted, x.loss) for x in predictions]).T
    right = labels == predicted
    return {
        "examples": len(predictions),
        "loss": float(losses.mean()) if np.isfinite(losses).all() else None,
        "accuracy": float(right.mean()),
        "classes": {
            classes[int(label)]: {
                "examples": int((labels == label).sum()),
                "accuracy": float(right[labels == label].mean()),
            }
            for label in np.unique(labels)
        },
    }


def _print(record: dict[str, Any]) -> None:
    part = "" if record["split"] == "all" else f" of the {WORDS[record['split']]} set"
    if left_out := record["of_unknown_classes"]:
        part += f", without {left_out:,} of other classes"
    print(f"images    {record['examples']:,}{part}")
    print(f"loss      {np.inf if record['loss'] is None else record['loss']:.4f}")
    print(f"accuracy  {record['accuracy']:.4f}", flush=True)
    if record["trained_on"] and record["split"] != "train":
        cure = " Try --split test." if record["split"] == "all" else ""
        message = "The model was trained on about %s of these images, which flatters the scores.%s"
        log.warning(message, f"{record['trained_on']:,}", cure)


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
