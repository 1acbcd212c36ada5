"""Loops with exactly one fault each, written without sight of the checks that they measure.

A `report` describes the same fault, though not always in JAX, and the code is our own.
"""

from loop_cases import Case
from loop_cases.faulty import results, scripts, speed, tracing

FAULTY: dict[str, Case] = {**tracing.CASES, **results.CASES, **speed.CASES, **scripts.CASES}
