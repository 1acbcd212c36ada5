"""Errors that allow for correlation, with every equilibrated frame kept."""

from dataclasses import dataclass, replace

import numpy as np

from hotloop.mbar.checks.overlap import TooShort
from hotloop.mbar.correlation.timeline import Timeline
from hotloop.mbar.correlation.variance import errors_of_pairs, is_correlated, long_run
from hotloop.mbar.energies import Floats
from hotloop.mbar.estimators.curves import Curve

FEWEST_INDEPENDENT, ENOUGH_INDEPENDENT = 1.35, 20  # frames in a run
SHORTEST, FEWEST_JUDGED = 10, 30  # frames in the longest run, and in all


@dataclass(frozen=True)
class Widening:
    """Each method takes the errors of independent samples, which stand unless the data object.

    `sums[row, series, block]` are a quantity's influences, as `Timeline.summed` gives them.
    """

    timeline: Timeline
    bias: float = 0.0  # that equilibration may have left, in standard errors

    def errors(self, sums: Floats, independent: Floats) -> Floats:
        errors = independent
        if self._is_correlated(sums, independent):
            errors = np.maximum(errors, long_run(sums, self.timeline.blocks).error)
        return errors * np.hypot(1, self.bias)

    def pairs(self, sums: Floats, independent: Floats) -> Floats:
        """[i, j]: of the difference between two rows."""
        whole, errors = sums[-1] - sums[0], independent
        steps = np.concatenate([np.diff(sums, axis=0), [whole]])
        if self._is_correlated(steps, np.r_[np.diag(independent, 1), independent[0, -1]]):
            errors = np.maximum(errors, errors_of_pairs(sums, self.timeline.blocks, whole))
        return errors * np.hypot(1, self.bias)

    def curve(self, curve: Curve) -> Curve:
        return replace(curve, errors=self.pairs(curve.in_blocks(self.timeline), curve.errors))

    def require_long_enough(self, curve: Curve) -> None:
        timeline = self.timeline
        lacking = max(SHORTEST / timeline.lengths.max(), FEWEST_JUDGED / timeline.lengths.sum())
        if lacking > 1:
            raise TooShort("so few frames cannot show their correlation", 2 * lacking)
        sums, own = timeline.summed(curve.influence), timeline.centred(curve.influence)
        if not self._is_correlated(sums[None], np.linalg.norm([own], axis=1)):
            return
        independent = float(long_run(sums, self.timeline.blocks).independent)
        if independent < FEWEST_INDEPENDENT:
            raise TooShort(
                "their frames stay correlated for about as long as they last",
                ENOUGH_INDEPENDENT / max(independent, 1),
            )

    def _is_correlated(self, sums: Floats, independent: Floats) -> bool:
        varies = independent > 1e-9  # neither NaN, nor between states that are the same
        if self.timeline.shape[1] < SHORTEST or not varies.any():
            return False
        return is_correlated(sums[varies], self.timeline.blocks, independent[varies] ** 2)
