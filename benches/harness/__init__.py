"""Measures, tabulates and publishes. benches/conftest.py describes its use."""

from benches.harness.measure import Report, Timed

__all__ = ["Report", "Timed"]
