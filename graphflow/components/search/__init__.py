"""Ranking texts for a query. `DocumentIndex` and `ToolSearch` both use it."""
