"""`fit`, and what its flows are for."""

import subprocess
import sys

import anesthetic
import getdist
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from chains import fits, random_flow
from hotloop.flows import FitWarning, fit, importance_sample, load, marginal, save
from support import ROOT, assert_close, code_blocks

GENERATOR = np.random.default_rng(0)
X, WEIGHTS = GENERATOR.normal(size=(1000, 2)), GENERATOR.uniform(1, 2, 1000)
BOX, QUICK = {"a": [-9, 9], "b": [-9, 9]}, {"steps": 2, "every": 2, "ensemble": 1, "layers": 1}


def test_every_kind_of_input_gives_the_same_flow_from_one_compilation(compilations):
    first = fit(X, WEIGHTS, ["a", "b"], list(BOX.values()), **QUICK)
    compiled = len(compilations)
    frame = pd.DataFrame({"b": X[:, 1], "a": X[:, 0], "n": WEIGHTS})
    named = {"names": ["a", "b"], "labels": [r"\alpha", "b"], "ranges": BOX}
    others = [
        fit(frame, "n", ["a", "b"], BOX, **QUICK),
        fit({"a": X[:, 0], "b": X[:, 1], "weight": WEIGHTS}, priors=BOX, **QUICK),
        fit(anesthetic.Samples(X, columns=["a", "b"], weights=WEIGHTS), priors=BOX, **QUICK),
        fit(getdist.MCSamples(samples=X, weights=WEIGHTS, **named), **QUICK),
    ]
    for other in others:
        assert (other.names, other.statistics.kl) == (("a", "b"), first.statistics.kl)
    assert others[-1].latex["a"] == r"\alpha"
    assert first.statistics.kl.value == pytest.approx(2 * np.log(18) - np.log(2 * np.pi) - 1, 0.03)
    fit(X[:700], seed=1, lr=0.1, **QUICK)
    assert len(compilations) == compiled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": WEIGHTS[1:]}, "weights has 999 values, for 1,000 rows"),
        ({"weights": -WEIGHTS}, "the weight is negative"),
        ({"names": ["a"]}, "1 names for 2 columns"),
        ({"names": ["a", "a"]}, "more than one column is named a"),
        ({"priors": [[0, 1]]}, "1 priors for 2 parameters"),
        ({"priors": {"x0": [1, 0]}}, "priors.x0: min should be below max"),
        ({"layer": 3}, "layer: Extra inputs"),
        ({"prior": X[:, :1]}, "prior: there are 2 names for 1 columns"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **arguments)


@pytest.mark.slow
def test_fit_needs_no_hydra():
    program = "import sys, hotloop.flows as f, numpy\n"
    program += f"f.fit(numpy.random.default_rng(0).normal(size=(500, 2)), **{QUICK})\n"
    subprocess.run(
        [sys.executable, "-c", f"{program}assert 'hydra' not in sys.modules"], check=True
    )


def test_importance_sampling_finds_the_evidence_and_the_mean():
    flow, target = random_flow([None, None], ensemble=3), stats.norm([0.5, 0.4], 0.2)
    found = importance_sample(flow, lambda x: target.logpdf(x).sum(1) - 7, 5000)
    assert abs(found.log_evidence.value + 7) < 2 * found.log_evidence.error < 0.05
    assert_close(found.weights @ found.samples, np.array([0.5, 0.4]), 0.01)
    with pytest.warns(FitWarning, match="a few samples have most of the weight"):
        importance_sample(flow, lambda x: stats.norm.logpdf(x, 3).sum(1), 5000)
    with pytest.raises(ValueError, match="a value for each of 9 rows"):
        importance_sample(flow, np.sum, 9)
    with pytest.raises(ValueError, match="NaN"):
        importance_sample(flow, lambda x: x[:, 0] * np.nan, 9)


@fits
def test_the_evidence_of_a_chain_and_its_marginal(tmp_path):
    z = np.random.default_rng(0).normal(size=(8000, 3))
    x, log_l = z + np.outer(z[:, 1] ** 2, [0.5, 0, 0]), stats.norm.logpdf(z).sum(1)
    save(fit(x, priors=[[-20, 20]] * 3, log_likelihood=log_l), tmp_path)
    flow, truth = load(tmp_path), -3 * np.log(40)
    assert abs(flow.log_evidence - truth) < 3 * flow.statistics.log_evidence.error < 0.03

    part = marginal(flow, ["x2", "x1"])
    assert part.log_likelihood([0, 0]) == pytest.approx(-np.log(2 * np.pi * 40), abs=0.1)
    kl = part.statistics.kl
    assert 0.008 < kl.error < 0.015  # that of the 8,000 rows, and not of the flow's samples
    assert kl.value == pytest.approx(2 * np.log(40) - np.log(2 * np.pi) - 1, abs=3 * kl.error)

    lacking = fit(x[:, :2], priors=[[-20, 20]] * 2, log_likelihood=log_l)
    assert lacking.log_evidence is None
    assert "the sampler had more parameters" in lacking.statistics.notes[-1]


@fits
def test_the_docs_examples_find_their_exact_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_blocks(
        ROOT / "docs/flow.md", "python", start="From Python", end="In Cobaya and bilby"
    ):
        exec(block, names)
    assert names["flow"].statistics.kl.value == pytest.approx(3.154, abs=0.05)
    assert names["flow"].log_evidence == pytest.approx(-np.log(4), abs=0.02)
    assert names["weighted"].log_evidence.value == pytest.approx(-np.log(4), abs=0.01)
    assert abs(names["joint"].log_r.value + 1.039) < 2.5 * names["joint"].log_r.error < 0.4


def test_a_series_follows_its_index_and_a_likelihood_may_be_a_column():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "fit": -(X**2).sum(1) / 2})
    weights, shuffled = pd.Series(np.exp(X[:, 0])), frame.sample(frac=1, random_state=0)
    options = {"names": ["a", "b"], "priors": BOX, **QUICK}
    found = fit(shuffled, weights, log_likelihood="fit", **options)
    plain = np.exp(shuffled["a"].to_numpy())
    expected = fit(shuffled[["a", "b"]], plain, log_likelihood=frame["fit"], **options)
    assert found.statistics == expected.statistics
    with pytest.raises(ValueError, match="another index"):
        fit(shuffled, weights.set_axis(weights.index + 1), **options)
    with pytest.raises(ValueError, match="For an array, give weights"):
        fit(X, log_weight=X[:, 0])
