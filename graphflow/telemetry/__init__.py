"""Runs as OpenTelemetry spans and metrics, by the GenAI semantic conventions.

`callbacks` exports the handler. It is here because evals need it too, and may not import that.
"""
