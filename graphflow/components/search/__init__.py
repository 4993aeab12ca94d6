"""Ranking texts for a query. `DocumentIndex` and `ToolSearch` both stand on this."""
