"""Runs as OpenTelemetry spans and metrics, by the GenAI semantic conventions."""
