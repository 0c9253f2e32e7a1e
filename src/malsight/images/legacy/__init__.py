"""Frozen renderers, which only stored models use. Their output must never change."""
