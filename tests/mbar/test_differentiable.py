"""MBAR under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.mbar import (
    MBARError,
    SolveStatus,
    expectations,
    free_energies,
    reweighted_free_energies,
    solve,
)
from oscillators import REFERENCE_DATA, needs_reference_data, wells

pytestmark = pytest.mark.filterwarnings("ignore::hotloop.mbar.OverlapWarning")

U, N, X = wells([0, 0.6, 1.5, 2], [1, 2, 1.5, 3], [0, 200, 150, 250])
U[3, X < -0.5] = np.inf


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64(True):
        yield


@jax.jit
def everything(parameters):
    """Of a tilt to the solved states, and of a further state's stiffness."""
    u_kn = U + parameters[:4, None] * np.sin(X)
    u_ln = parameters[4] * (X[None] - 1) ** 2
    f = free_energies(u_kn, N)
    means = expectations(u_kn, N, parameters[4] * X, f=f), expectations(u_kn, N, X, u_ln, f)
    return jnp.concatenate([f, reweighted_free_energies(u_kn, N, u_ln, f), *means])


jacobian = jax.jit(jax.jacrev(everything))


def differences(function, at, step=1e-5):
    return np.stack(
        [(function(at + h) - function(at - h)) / 2 / step for h in step * np.eye(5)], -1
    )


def test_the_values_are_those_of_solve():
    estimate, u_ln = solve(U, N), (X - 1) ** 2
    expected = [estimate.f, estimate.perturbed(u_ln).value, estimate.expectation(X).value]
    expected.append(estimate.expectation(X, u_ln).value)
    found = everything(np.array([0, 0, 0, 0, 1.0]))
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=0, atol=1e-10)
    assert float(reweighted_free_energies(U, N, u_ln)) == pytest.approx(expected[1][0])


@given(st.integers(0, 2**32 - 1))
def test_gradients_agree_with_finite_differences(seed):
    at = np.random.default_rng(seed).uniform(0.5, 1.5, 5)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jacobian(at), differences(everything, at), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_so_do_forward_and_second_derivatives():
    at = np.linspace(0.5, 1.5, 5)
    np.testing.assert_allclose(jax.jacfwd(everything)(at), jacobian(at), rtol=0, atol=1e-10)
    np.testing.assert_allclose(
        jax.jacfwd(jacobian)(at), differences(jacobian, at), rtol=0, atol=1e-6
    )


def test_a_gradient_runs_the_solver_once_and_keeps_no_iteration():
    def lowered(function, steps):
        return jax.jit(function(lambda u: free_energies(u, N, max_iterations=steps)[-1])).lower(U)

    solves = [lowered(f, 50).as_text().count("call @run") for f in (jax.jit, jax.grad)]
    assert solves == [1, 1]
    assert "5000x" not in lowered(jax.grad, 5000).as_text()


def spoiled(place, value):
    u_kn = U.copy()
    u_kn[place] = value
    return u_kn


def test_each_member_of_a_vmap_gets_its_own_status():
    cases = [
        (U, N, SolveStatus.OK),
        (U + 1e6 * np.arange(4)[:, None], N, SolveStatus.OK),
        (*wells([0, 1, 2, 3], counts=[300, 150, 0, 150])[:2], SolveStatus.OK),
        (spoiled((0, 7), np.nan), N, SolveStatus.BAD_INPUT),
        (spoiled((2, 7), -np.inf), N, SolveStatus.BAD_INPUT),
        (spoiled((1, 7), np.inf), N, SolveStatus.BAD_INPUT),
        (U, N + 1, SolveStatus.BAD_INPUT),
        (U, [0.5, 199.5, 150, 250], SolveStatus.BAD_INPUT),
        (*wells([0, 1, 30, 31], counts=150)[:2], SolveStatus.NO_OVERLAP),
        (spoiled(0, 50 * (X - 20) ** 2), N, SolveStatus.OUT_OF_REACH),
        (spoiled(0, np.inf), N, SolveStatus.OUT_OF_REACH),
    ]
    u, counts, expected = map(np.array, zip(*cases, strict=True))
    found, status = jax.vmap(lambda *data: free_energies(*data, return_status=True))(u, counts)
    assert status.tolist() == expected.tolist()
    for f, (u_kn, N_k, status) in zip(found, cases, strict=True):
        if status == SolveStatus.OK:
            np.testing.assert_allclose(f, solve(u_kn, N_k).f, rtol=0, atol=1e-8)
        else:
            assert np.isnan(f).all()
            with pytest.raises((ValueError, MBARError)):
                solve(u_kn, N_k)


def test_a_failure_has_no_gradient_either():
    assert np.isnan(jacobian(np.array([5000, 0, 0, 0, 1.0]))[1:]).all()
    assert np.isnan(jacobian(np.array([np.nan, 0, 0, 0, 1.0]))[1:4, :4]).all()
    far = jacobian(np.array([0, 0, 0, 0, -500.0]))
    assert np.isnan(far[4]).all() and np.isnan(far[-1]).all()


def test_too_few_iterations_are_a_status():
    f, status = free_energies(U, N, return_status=True, max_iterations=1)
    assert status == SolveStatus.NOT_CONVERGED and np.isnan(f).all()


def test_float32_and_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="u_kn must be float64, not float32"):
        free_energies(U.astype(np.float32), N)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        free_energies(U, N)
    with pytest.raises(ValueError, match="looks transposed"):
        jax.jit(free_energies)(U.T, N)
    with pytest.raises(ValueError, match="u_ln needs rows of 600"):
        reweighted_free_energies(U, N, X[1:])


@pytest.mark.slow
@needs_reference_data
@pytest.mark.parametrize("name", ["gmx_benzene_vdw_unsampled", "amber_tyk2_inf", "generic_bfgs"])
def test_real_data_agrees_with_its_reference_and_with_finite_differences(name):
    data = np.load(REFERENCE_DATA / f"{name}.npz")
    u_kn, N_k = data["u_kn"], data["N_k"]
    change = np.random.default_rng(0).normal(size=u_kn.shape)
    np.testing.assert_allclose(free_energies(u_kn, N_k), data["ref_f"], rtol=0, atol=1e-8)

    def last(size):
        return free_energies(u_kn + size * change, N_k)[-1]

    assert abs(jax.grad(last)(0.0) - (last(1e-4) - last(-1e-4)) / 2e-4) < 1e-6
