"""The loops by which the diagnosis is measured. Which idle time is largest depends on the clock."""

import pytest

from bench_diagnosis import verdict_on
from loop_cases.faulty import FAULTY
from loop_cases.sound import SOUND

BY_THE_CLOCK = "host", "read", "eager", "dispatch", "transfer"
CASES = {name: case for name, case in (FAULTY | SOUND).items() if case.cause not in BY_THE_CLOCK}
UNSEEN = {"jit_inside_step": "it is no fault if its caller jits the step"}


@pytest.mark.slow
@pytest.mark.usefixtures("untimed")
@pytest.mark.parametrize("name", CASES)
def test_the_true_cause_comes_first_or_none(name, request):
    if name in UNSEEN:
        request.applymarker(pytest.mark.xfail(reason=UNSEEN[name], strict=True))
    verdict = verdict_on(CASES[name])
    assert verdict.fits(CASES[name]), verdict
