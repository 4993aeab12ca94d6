"""Tests for your own implementations of our protocols."""

from adk.testing.conformance import StoreConformance

__all__ = ["StoreConformance"]
