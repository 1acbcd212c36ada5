"""Measuring what code costs."""

from hotloop.measure.timing import Times, race

__all__ = ["Times", "race"]
