"""`Estimator`: alchemlyb's MBAR estimator, on our solver."""

from typing import Any, Self

import numpy as np
import pandas as pd
from alchemlyb import estimators

from hotloop.inputs import InputError
from hotloop.mbar.as_pymbar import MBAR
from hotloop.mbar.energies import Integers
from hotloop.mbar.frames.path import nearest


class Estimator(estimators.MBAR):  # type: ignore[misc]
    """Takes its arguments, and has its attributes. As a subclass, it passes alchemlyb's checks."""

    def fit(self, u_nk: pd.DataFrame, compute_entropy_enthalpy: bool = False) -> Self:
        state = _drawn_by(u_nk)
        self._states_ = u_nk.columns.tolist()
        self._mbar = MBAR(
            u_nk.to_numpy(float, na_value=np.nan).T,
            np.bincount(state, minlength=u_nk.shape[1]),
            maximum_iterations=self.maximum_iterations,
            relative_tolerance=self.relative_tolerance,
            verbose=self.verbose,
            initial_f_k=None if isinstance(self.initial_f_k, str) else self.initial_f_k,
            solver_protocol=self.method,
            x_kindices=state,
            n_bootstraps=self.n_bootstraps,
        )
        method = "bootstrap" if self.n_bootstraps else None
        found = self._mbar.compute_free_energy_differences(True, method, return_theta=True)
        if compute_entropy_enthalpy:
            found = self._mbar.compute_entropy_and_enthalpy(uncertainty_method=method) | found

        def table(key: str) -> Any:
            if key not in found:
                return None
            frame = pd.DataFrame(found[key], index=self._states_, columns=self._states_)
            frame.attrs = u_nk.attrs
            return frame

        self.theta_ = table("Theta")
        self._delta_f_, self._d_delta_f_ = table("Delta_f"), table("dDelta_f")
        self._delta_h_, self._d_delta_h_ = table("Delta_u"), table("dDelta_u")
        self._delta_sT_, self._d_delta_sT_ = table("Delta_s"), table("dDelta_s")
        return self


def _drawn_by(u_nk: pd.DataFrame) -> Integers:
    if (unit := u_nk.attrs.get("energy_unit", "kT")) != "kT":
        raise InputError(f"u_nk must be in kT, not {unit}: use alchemlyb's to_kT")
    if u_nk.index.nlevels < 2 or u_nk.empty:
        raise InputError("u_nk needs rows, indexed by time and each lambda, as a parser gives them")
    groups = u_nk.groupby(level=list(range(1, u_nk.index.nlevels)), dropna=False)
    own, columns = groups.size().index.tolist(), u_nk.columns.tolist()
    lambdas, states = (np.array(x, float).reshape(len(x), -1) for x in (own, columns))
    if lambdas.shape[1] != states.shape[1] or (matches := nearest(lambdas, states)).min() < 0:
        raise InputError(f"u_nk has samples from {own}, but its columns are {columns}")
    return matches[groups.ngroup().to_numpy()]
