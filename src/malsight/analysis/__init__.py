"""Explanations, views, similarity search, and the reports of scans and clusters."""
