"""`MBAR` against pymbar's, and `Estimator` against alchemlyb's."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from alchemlyb.parsing import gmx
from alchemlyb.postprocessors.units import to_kcalmol
from sklearn.base import clone

import hotloop.mbar
from alchemy import write_leg
from hotloop.mbar import MBAR, MBARError, solve
from oscillators import autoregressive, wells

U, N, X = wells([0, 0.6, 1.5, 2], [1, 2, 1.5, 3], [300, 0, 220, 250])
OTHERS = np.array([(X - 1) ** 2, 0.7 * (X - 1.5) ** 2])
CALLS = [
    ("compute_free_energy_differences", {"return_theta": True}),
    ("compute_free_energy_differences", {"compute_uncertainty": False}),
    ("compute_free_energy_differences", {"uncertainty_method": "svd"}),
    ("compute_overlap", {}),
    ("compute_expectations", {"A_n": X**3}),
    ("compute_expectations", {"A_n": X, "output": "differences"}),
    ("compute_expectations", {"A_n": X, "u_kn": OTHERS, "compute_uncertainty": False}),
    ("compute_expectations", {"A_n": U, "state_dependent": True}),
    ("compute_multiple_expectations", {"A_in": np.array([X, X**2]), "u_n": OTHERS[0]}),
    ("compute_perturbed_free_energies", {"u_ln": OTHERS}),
    ("compute_entropy_and_enthalpy", {}),
    (
        "compute_free_energy_differences",
        {"uncertainty_method": "approximate", "return_theta": True},
    ),
    ("compute_expectations", {"A_n": X, "return_theta": True, "warning_cutoff": 1}),
    ("compute_expectations", {"A_n": X, "uncertainty_method": "approximate"}),
    ("compute_perturbed_free_energies", {"u_ln": OTHERS, "uncertainty_method": "approximate"}),
]


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7)


@pytest.fixture(scope="module")
def pair(pymbar):
    return MBAR(U, N), pymbar.MBAR(U, N)


@pytest.fixture(scope="module")
def resampled():
    return MBAR(U, N, n_bootstraps=400, rseed=0)


@pytest.mark.parametrize(("method", "options"), CALLS)
def test_a_method_gives_pymbars_keys_and_numbers(pair, method, options):
    ours, theirs = (
        getattr(each, method)(**{k: np.copy(x) if np.ndim(x) else x for k, x in options.items()})
        for each in pair
    )
    assert ours.keys() == theirs.keys()
    for key in theirs:
        assert_same(ours[key], theirs[key])


def test_the_attributes_and_signatures_are_pymbars(pair, pymbar):
    arrays = "f_k", "N_k", "u_kn", "W_nk", "Log_W_nk", "x_kindices", "states_with_samples"
    for name in (*arrays, "K", "N", "K_nonzero"):
        assert_same(*(getattr(each, name) for each in pair))
    np.testing.assert_allclose(*(each.compute_effective_sample_number() for each in pair))
    for name in ("__init__", *(name for name, _ in CALLS)):
        ours, theirs = (inspect.signature(getattr(c, name)).parameters for c in (MBAR, pymbar.MBAR))
        assert [(p.name, p.default) for p in ours.values()] == [
            (p.name, p.default) for p in theirs.values()
        ]


@pytest.mark.parametrize(("method", "options"), [CALLS[i] for i in (0, 4, 5, 7, 8, 9, 10)])
def test_bootstrap_errors_are_near_the_asymptotic_ones(resampled, method, options):
    call = getattr(resampled, method)
    found, expected = call(**options, uncertainty_method="bootstrap"), call(**options)
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=0.15, atol=1e-9)
    assert any(not np.allclose(found[key], expected[key]) for key in expected)


@pytest.mark.parametrize(
    "options",
    [
        {"initialize": "BAR", "solver_protocol": "robust", "verbose": True},
        {"initialize": "mean-reduced-potential"},
        {"solver_protocol": ({"method": "L-BFGS-B", "options": {"gtol": 1}},)},
        {"solver_protocol": "robust", "n_bootstraps": 1, "bootstrap_solver_protocol": "robust"},
        {"initial_f_k": [0, 5, -5, 20]},
        {
            "solver_protocol": (
                {"method": "adaptive", "options": {"maxiter": 1}},
                {"method": "adaptive"},
            )
        },
    ],
)
def test_every_start_and_solver_finds_the_same(pair, options):
    assert_same(MBAR(U, N, **options).f_k, pair[1].f_k)


def test_padded_arrays_and_columns_in_any_order(pair):
    def padded(values):
        parts = np.split(values, np.cumsum(N)[:-1], axis=-1)
        return np.array(
            [np.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, 300 - p.shape[-1])]) for p in parts]
        )

    expected = pair[0].compute_expectations(X)["sigma"]
    assert_same(MBAR(padded(U), N).compute_expectations(padded(X))["sigma"], expected)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = MBAR(U[:, order], N, x_kindices=pair[0].x_kindices[order])
    assert_same(shuffled.compute_expectations(X[order])["sigma"], expected)
    assert_same(shuffled.W_nk, pair[0].W_nk[order])


@pytest.mark.parametrize(
    "call",
    [
        lambda _: MBAR(U, N[::2]),
        lambda _: MBAR(U, N, initialize="ones"),
        lambda _: MBAR(*wells([0, 50])[:2]),
        lambda _: hotloop.mbar.bar([900.0], [900.0]),
        lambda _: hotloop.mbar.timeseries.statistical_inefficiency(np.ones(9)),
        lambda found: found.compute_free_energy_differences(uncertainty_method="bootstrap"),
        lambda found: found.compute_perturbed_free_energies(U[:, 1:]),
    ],
)
def test_a_failure_is_caught_as_pymbars(pymbar, pair, call):
    with pytest.raises(pymbar.utils.ParameterError):
        call(pair[0])


@pytest.mark.parametrize("method", [None, "approximate"])
def test_the_inner_expectations_are_pymbars(pair, method):
    state_map = np.array([[0, 1, 1], [0, 0, 1]])
    ours, theirs = (
        each.compute_expectations_inner(np.array([X, X**2]), OTHERS, state_map, method, 1, True)
        for each in pair
    )
    assert ours.keys() == theirs.keys()
    for key in theirs:
        assert_same(ours[key], theirs[key])


def test_covariances_are_those_of_the_means_and_of_the_sums(pair, resampled):
    found = pair[0].compute_multiple_expectations([X, X**2, X + X**2], U[2], True, True)
    assert_same(np.diag(found["covariances"]), found["sigma"] ** 2)
    assert_same(found["covariances"][:2, :2].sum(), found["sigma"][2] ** 2)
    errors = pair[0].compute_free_energy_differences()["dDelta_f"]
    assert_same(pair[0].compute_covariance_of_sums(errors, 4, [1]), errors)
    double = resampled.f_k_boots @ [1, -1, -2, 2]
    found = pair[0].compute_covariance_of_sums(errors, 2, [1, -2])
    assert found[0, 1] == pytest.approx(double.std(), rel=0.1)


def test_a_bootstraps_columns_give_its_free_energies(resampled):
    assert_same(MBAR(U[:, resampled.bootstrap_rints[3]], N).f_k, resampled.f_k_boots[3])
    assert MBAR(np.r_[U, U[:1]], [*N, 0]).samestates == [[4, 0], [0, 4]]


def test_pymbars_fes_gives_the_same_on_ours(pymbar, monkeypatch):
    def profile():
        fes, edges = pymbar.FES(U, N), np.linspace(X.min(), X.max() + 0.01, 6)
        fes.generate_fes(U[0], X, histogram_parameters={"bin_edges": edges})
        return fes.get_fes(edges[:-1] + 0.1, uncertainty_method="analytical")

    theirs = profile()
    monkeypatch.setattr(pymbar, "MBAR", MBAR)
    for key, values in profile().items():
        assert_same(values, theirs[key])


FORWARD, REVERSE = (U[2] - U[0])[:300], (U[0] - U[2])[300:520]
A, B = autoregressive(400), autoregressive(400) + autoregressive(400, seed=1)
SEVERAL = [A, B[:300], A[::-1] + 0.1]


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("bar", (FORWARD, REVERSE), {}),
        ("bar", (FORWARD, REVERSE), {"uncertainty_method": "MBAR", "method": "bisection"}),
        ("bar", (FORWARD, REVERSE, 0.5), {"iterated_solution": False}),
        ("bar_zero", (FORWARD, REVERSE, 0.3), {}),
        ("bar_overlap", (FORWARD, REVERSE), {}),
        ("exp", (A,), {"is_timeseries": True}),
        ("exp_gauss", (A,), {"is_timeseries": True}),
        ("statistical_inefficiency", (A,), {"fast": True}),
        ("statistical_inefficiency", (A, B), {"mintime": 40}),
        ("statistical_inefficiency_multiple", (SEVERAL, True, True), {}),
        ("integrated_autocorrelation_time", (A,), {}),
        ("integrated_autocorrelation_timeMultiple", (np.array([A, B]),), {}),
        ("normalized_fluctuation_correlation_function", (A, B, 50, False), {}),
        ("normalized_fluctuation_correlation_function_multiple", (SEVERAL,), {"truncate": True}),
        ("normalized_fluctuation_correlation_function_multiple", ([A], [B], 30, False), {}),
        ("subsample_correlated_data", (A,), {}),
        ("subsample_correlated_data", (A, 2.5), {"conservative": True}),
        ("detect_equilibration", (A + 5 * np.exp(-np.arange(400) / 20),), {}),
        ("detect_equilibration", (np.r_[A[:50], np.ones(50)], False, 3), {}),
    ],
)
def test_a_function_gives_pymbars_numbers(pymbar, name, arguments, options):
    ours, theirs = (
        getattr(each if hasattr(each, name) else each.timeseries, name)
        for each in (hotloop.mbar, pymbar)
    )
    assert inspect.signature(ours).parameters.keys() == inspect.signature(theirs).parameters.keys()
    found, expected = (jax.tree.leaves(each(*arguments, **options)) for each in (ours, theirs))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-12)


@pytest.mark.slow
def test_pymbars_own_tests_pass_on_ours(tmp_path):
    # One looks for a sentence in its log. Its splines fail under NumPy 2.4, whoever solves.
    chosen = "not test_duplicate_state and not fes_spline"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "in_pymbars_place", "-k", chosen]
    done = subprocess.run(
        [*command, "--pyargs", "pymbar.tests"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["pymbar; {}", "sys; {}; assert 'pymbar' not in sys.modules"])
def test_our_errors_derive_from_pymbars_whichever_is_imported_first(imports):
    program = f"import {imports.format('from hotloop.mbar import MBARError')}; import pymbar; "
    program += "assert issubclass(MBARError, pymbar.utils.ParameterError)"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_limits_and_seeds_are_honoured(resampled):
    with pytest.raises(MBARError, match="no convergence in 1 iterations"):
        MBAR(U, N, maximum_iterations=1)
    assert (
        abs(MBAR(U, N, relative_tolerance=0.5, initial_f_k=np.zeros(4)).f_k - resampled.f_k).max()
        > 1e-5
    )
    np.testing.assert_array_equal(
        MBAR(U, N, n_bootstraps=400, rseed=0).f_k_boots, resampled.f_k_boots
    )


def test_the_estimates_own_differences_and_entropy_are_pymbars(pair):
    estimate, theirs = solve(U, N), pair[1]
    expected = theirs.compute_expectations(X.copy(), output="differences")
    assert_same(estimate.expectation_differences(X), (expected["mu"], expected["sigma"]))
    expected = theirs.compute_entropy_and_enthalpy()
    for found, name in zip(estimate.enthalpy_and_entropy(), "us", strict=True):
        assert_same(found, (expected[f"Delta_{name}"], expected[f"dDelta_{name}"]))
    own = U[np.repeat(np.arange(4), N), np.arange(len(X))]
    with pytest.warns(match="whole energy"):
        solve(U - own, N).enthalpy_and_entropy()


@pytest.fixture(scope="module")
def u_nk(tmp_path_factory):
    files = sorted(write_leg(tmp_path_factory.mktemp("leg"), whole=True).iterdir())
    return pd.concat([gmx.extract_u_nk(str(file), T=300) for file in files])


def with_two_components(u_nk):
    table = u_nk.reset_index().assign(other=lambda t: t["fep-lambda"] ** 2)
    table = table.set_index(["time", "fep-lambda", "other"])
    return table.set_axis(pd.Index([(x, x**2) for x in table], tupleize_cols=False), axis=1)


@pytest.mark.parametrize(
    "arrange", [lambda t: t.sample(frac=1, random_state=0), with_two_components]
)
def test_the_estimator_has_alchemlybs_attributes(estimators, u_nk, arrange):
    ours, theirs = (
        clone(kind()).fit(arrange(u_nk), compute_entropy_enthalpy=True)
        for kind in (hotloop.mbar.Estimator, estimators.MBAR)
    )
    assert ours.states_ == theirs.states_
    assert_same(ours.overlap_matrix, theirs.overlap_matrix)
    assert_same(ours.theta_, theirs.theta_)
    for name in (f"{d}delta_{x}_" for d in ("", "d_") for x in ("f", "h", "sT")):
        pd.testing.assert_frame_equal(getattr(ours, name), getattr(theirs, name), atol=1e-6)
        assert getattr(ours, name).attrs == u_nk.attrs


def test_the_estimator_serves_alchemlybs_plots(estimators, u_nk):
    from alchemlyb.visualisation import plot_dF_state, plot_mbar_overlap_matrix

    ours = hotloop.mbar.Estimator(n_bootstraps=50).fit(u_nk)
    (axes,) = plot_dF_state([ours, estimators.BAR().fit(u_nk)], units="kcal/mol").axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["MBAR", "BAR"]
    assert axes.patches[0].get_height() == pytest.approx(to_kcalmol(ours.delta_f_).iloc[0, 1])
    cells = [text.get_text() for text in plot_mbar_overlap_matrix(ours.overlap_matrix).texts]
    assert f"{ours.overlap_matrix[0, 0]:.2f}"[1:] in cells
    plt.close("all")


def test_the_estimator_refuses_what_it_would_misread(estimators, u_nk):
    with pytest.raises(ValueError, match="must be in kT"):
        hotloop.mbar.Estimator().fit(to_kcalmol(u_nk))
    with pytest.raises(ValueError, match="but its columns are"):
        hotloop.mbar.Estimator().fit(u_nk.drop(columns=0.5))


@pytest.mark.slow
def test_importing_everything_needs_no_alchemlyb_and_leaves_float32():
    program = (
        "import sys; sys.modules['alchemlyb'] = None; from hotloop.mbar import *; import jax; "
        "assert not jax.config.jax_enable_x64"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
