"""The images that a classifier got most wrong, as a drawing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN, COLUMNS = 24, 6


class Mistake(NamedTuple):
    pixels: Any
    name: str
    label: str
    predicted: str
    probability: float


def plot_mistakes(worst: Sequence[Mistake], total: int) -> "Figure":
    """Each image as the model saw it."""
    from matplotlib.figure import Figure

    columns = max(min(len(worst), COLUMNS), 3)
    rows = max(-(-len(worst) // columns), 1)
    figure = Figure(figsize=(2 * columns, 2.55 * rows + 0.4), layout="constrained")
    if total > len(worst):
        figure.suptitle(f"The {len(worst)} worst of {total:,} mistakes, by loss")
    else:
        figure.suptitle("Every mistake, the worst first" if total else "No mistakes")
    style: dict[str, Any] = {"parse_math": False, "fontsize": 9}
    for place, (pixels, name, label, predicted, probability) in enumerate(worst, start=1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.imshow(pixels[..., 0] if pixels.shape[2] == 1 else pixels, "gray", vmin=0, vmax=255)
        title = f"true: {_start(label, 20)}\npredicted: {_start(predicted, 12)} ({probability:.0%})"
        axes.set_title(title, loc="left", **style)
        axes.set_xlabel(name if len(name) <= 26 else f"…{name[-25:]}", color="dimgrey", **style)
    return figure


def _start(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
