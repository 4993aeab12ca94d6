"""Agents and their handlers."""
