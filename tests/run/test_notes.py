"""`run.note`: numbers, text and images from the host."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from hotloop.loop import Loop
from hotloop.run import InputError, Recorder
from support import KEY, POINTS, four_points, noisy_descent, read_metrics, read_result

LOOP = Loop(noisy_descent, four_points)


def record(folder, notes, steps=3, **options):
    with Recorder(folder, steps, resume=True, **options) as run:
        state, step = run.restore(np.zeros(2, np.float32))
        with run.watching(LOOP):
            for chunk in LOOP.run(state, POINTS, KEY, steps=steps, every=1, start=step):
                run.log(chunk)
                run.note(**notes(chunk.step))
        run.finish({})
    return run


def test_a_number_is_a_column_that_resumes_and_may_be_the_objective(tmp_path):
    def notes(step):
        return {"miss": abs(step - 2.5) + step / 10} | ({"rare": np.nan} if step == 3 else {})

    for steps in (3, 4):
        run = record(tmp_path, notes, steps, objective="miss")
    rows = read_metrics(tmp_path)
    assert [row["miss"] for row in rows] == [1.6, 0.7, 0.8, 1.9]
    assert [step for step, row in enumerate(rows, 1) if "rare" in row] == [3]
    assert (run.best.step, read_result(tmp_path)["objective"]["value"]) == (2, 1.9)


def test_text_is_stored_as_it_is_and_printed_harmlessly(tmp_path, capsys):
    text = "café\x1b[2J\r\n<b>"
    record(tmp_path, lambda step: {"sample": text}, 1)
    assert (tmp_path / "media/sample/00000001.txt").read_bytes() == text.encode()
    printed = capsys.readouterr().out
    assert "sample: café" in printed
    assert "\x1b" not in printed


def test_images_keep_bytes_and_the_unit_range_and_stretch_any_other(tmp_path):
    images = {
        "bytes": np.array([[[1, 2, 3]]], np.uint8),
        "unit": np.array([[0.2, 0.4]]),
        "wide": np.array([[[-1], [np.nan], [3]]]),
        "mask": np.array([[True, False]]),
    }
    record(tmp_path, lambda step: images | {"figure": Figure(figsize=(1, 1))}, 1)
    read = {
        path.parent.name: np.asarray(Image.open(path)) for path in tmp_path.glob("media/*/*.png")
    }
    assert read.pop("figure").shape[:2] == (120, 120)
    assert {name: pixels.tolist() for name, pixels in read.items()} == {
        "bytes": [[[1, 2, 3]]],
        "unit": [[51, 102]],
        "wide": [[0, 0, 255]],
        "mask": [[255, 0]],
    }


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({"loss": 1}, "has the loop's loss already"),
        ({"step": 1}, "has the loop's step already"),
        ({"../up": "text"}, "becomes a folder's"),
        ({"row": np.zeros(3)}, r"row is float64\[3\]"),
        ({"nothing": None}, "A note is a number"),
        ({"wave": 1j}, "A note is a number"),
        ({"raw": b"text"}, "A note is a number"),
    ],
)
def test_what_cannot_be_noted_is_named(tmp_path, notes, message):
    with pytest.raises(InputError, match=message):
        record(tmp_path, lambda step: notes, keep=0)
