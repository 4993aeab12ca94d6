"""Test doubles, for tests that need no model, no network and no waiting."""

from graphflow.testing.clock import FakeClock
from graphflow.testing.scripted import BrokenStream, ScriptedModel, tool_call

__all__ = ["BrokenStream", "FakeClock", "ScriptedModel", "tool_call"]
