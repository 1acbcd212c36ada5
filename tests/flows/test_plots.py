from dataclasses import replace

import numpy as np

from chains import chain_of
from hotloop.flows.results import plots
from hotloop.plots.painter import png_of


def test_latex_is_set_unless_it_cannot_be():
    x = np.random.default_rng(0).normal(size=(500, 3))
    latex = {"a": r"\Omega_{\rm m}", "b": r"\nosuch{", "c": r"\hspace{1e9}c"}
    figure = plots.corner(replace(chain_of(x), latex=latex), x)
    labels = [axes.get_xlabel() for axes in figure.axes if axes.get_xlabel()]
    assert labels == [r"$\Omega_{\rm m}$", "b", "c"]
    assert png_of(figure)


def test_a_heavy_tail_is_cropped_but_not_a_small_mode():
    generator = np.random.default_rng(0)
    mode = generator.normal(size=10_000) + 50 * (generator.uniform(size=10_000) < 0.02)
    x = np.column_stack([generator.standard_cauchy(10_000), mode])
    _, (heavy, modes), *_ = plots.corner_drawing(chain_of(x), x).args
    assert 5 < heavy.max() < 20
    assert modes.max() > 50
