"""A crash to test your runs with, and tests for a store of your own."""

from adk.testing.conformance import StoreConformance
from adk.testing.crashes import CrashingStore, SimulatedCrash

__all__ = ["CrashingStore", "SimulatedCrash", "StoreConformance"]
