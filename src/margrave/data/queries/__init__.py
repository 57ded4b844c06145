"""Rows grouped by query, for ranking."""
