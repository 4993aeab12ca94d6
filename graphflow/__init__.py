"""Typed, durable pipelines for language models."""
