"""Evaluation, comparison, tuning and audit. Requires the `learn` extra."""
