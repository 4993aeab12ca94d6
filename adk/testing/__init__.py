"""Crashes to test your programs with, and tests for a store of your own."""

from adk.testing.conformance import StoreConformance
from adk.testing.crashes import CrashingStore, SimulatedCrash
from adk.testing.durability import assert_durable
from adk.testing.effects import Effects

__all__ = ["CrashingStore", "Effects", "SimulatedCrash", "StoreConformance", "assert_durable"]
