"""Two experiments, with answers that are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from chains import REAL, fits, needs_real_chains, random_flow, read, write_nested
from hotloop.flows import FitWarning, combine, fit, load, save
from hotloop.tools.combine import main

BOX = [[-1, 1]] * 2


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (random_flow([[0, 2]]), r"a is uniform on \[0, 1\] in one flow, and uniform on \[0, 2\]"),
        (replace(random_flow([[0, 1]]), names=("z",)), "no parameter in common"),
    ],
)
def test_flows_that_do_not_belong_together(other, message):
    with pytest.raises(ValueError, match=message):
        combine(random_flow([[0, 1]]), other)


def test_the_command_needs_priors_and_overwrites_nothing(tmp_path):
    save(random_flow([None]), tmp_path)
    with pytest.raises(SystemExit, match=r"already holds flow\.npz"):
        main([str(tmp_path), str(tmp_path), "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="the prior of a is unknown"):
        main([str(tmp_path), str(tmp_path), "--out", str(tmp_path / "joint")])
    assert not (tmp_path / "joint").exists()


@fits
def test_two_nested_runs(tmp_path):
    save(fit(write_nested(tmp_path / "A", [0, 0], 2)), tmp_path / "A.npz")
    save(fit(write_nested(tmp_path / "B", [0.3, 0.3], 3), names=["b", "a"]), tmp_path / "B.npz")
    main([str(tmp_path / "A.npz"), str(tmp_path / "B.npz"), "--out", str(out := tmp_path / "AB")])
    found, sigmas = json.loads((out / "joint.json").read_text()), stats.norm.isf(np.exp(-4.5) / 2)
    exact = {"log_evidence": -3.812, "log_r": -1.039, "log_suspiciousness": -3.5}
    for name, value in (exact | {"dimensionality": 2, "tension": sigmas, "shift": sigmas}).items():
        assert abs(found[name] - value) < 2.5 * found[f"{name}_error"] < 0.75, name
    np.testing.assert_allclose(
        [found["mean"], found["std"]], [[0.15] * 2, [0.0707] * 2], atol=0.015
    )
    assert load(out).log_evidence == found["log_evidence"]
    assert (out / "corner.png").stat().st_size > 10_000


@fits
def test_far_apart_they_meet_where_neither_has_samples():
    x = np.random.default_rng(0).normal(0, 0.05, (2, 20_000, 2))
    a, b = (
        fit(rows + shift, priors=BOX, steps=1, lr=1e-9)
        for rows, shift in zip(x, (0, 0.4), strict=True)
    )
    with pytest.warns(FitWarning, match="the shift is an extrapolation"):
        joint = combine(a, b)
    exact = stats.norm.logpdf(0.4, 0, 0.05 * 2**0.5) * 2 + np.log(4)
    assert abs(joint.log_r.value - exact) < 2.5 * joint.log_r.error < 1.5
    np.testing.assert_allclose(joint.mean, 0.2, atol=0.01)
    assert 6 < joint.shift.value < 9


@fits
def test_angles_on_either_side_of_the_seam_agree():
    generator, prior = np.random.default_rng(0), [{"min": 0, "max": 1, "periodic": True}]
    a, b = (fit(generator.normal(mean, 0.05, 5000), priors=prior, bins=0) for mean in (0.03, 0.97))
    joint = combine(a, b)
    assert joint.mean[0] - round(joint.mean[0]) == pytest.approx(0, abs=0.005)
    assert joint.log_r.value == pytest.approx(stats.norm.logpdf(0.06, 0, 0.05 * 2**0.5), abs=0.05)
    assert joint.shift.value == pytest.approx(0.06 / 0.05 / 2**0.5, abs=0.1)


@fits
@needs_real_chains
@pytest.mark.filterwarnings("ignore::hotloop.flows.FitWarning")
def test_planck_with_des_lands_on_their_joint_chain():
    joint = combine(fit(REAL / "planck18_cosmomc"), fit(REAL / "des_cosmomc/DES"))
    chain = read(REAL / "des_cosmomc/Planck18TTTEEE_DES")
    assert abs((joint.mean - chain.weights @ chain.x) / joint.std).max() < 0.3
    assert joint.log_r is None and any("there is no log R" in text for text in joint.warnings)


@pytest.mark.filterwarnings("ignore::hotloop.flows.FitWarning")
@fits
def test_a_sampled_prior_unlike_the_others_box_gives_no_evidence():
    generator = np.random.default_rng(0)
    x, y = generator.normal(0, 0.1, (2, 2000, 2))
    boxed = fit(x, priors=BOX, log_likelihood=stats.norm.logpdf(x, 0, 0.1).sum(1))
    wide = generator.uniform(-5, 5, (4000, 2))
    sampled = fit(y, prior=wide, log_likelihood=stats.norm.logpdf(y, 0, 0.1).sum(1))
    assert boxed.log_evidence and sampled.log_evidence
    for pair in (boxed, sampled), (sampled, boxed):
        with pytest.warns(FitWarning, match=r"priors differ by 3\.\d nats"):
            assert combine(*pair).log_evidence is None
    with pytest.warns(FitWarning, match="its posterior was taken as this run's prior"):
        fit(x, prior=sampled, steps=2, every=2)
