"""Measuring what code costs, and finding out why."""

from hotloop.measure.diagnosis import Diagnosis, diagnose
from hotloop.measure.timing import Times, race
from hotloop.measure.watching import Activity, watch

__all__ = ["Activity", "Diagnosis", "Times", "diagnose", "race", "watch"]
