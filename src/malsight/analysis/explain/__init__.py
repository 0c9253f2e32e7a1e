"""Explanations of a verdict, by features and byte ranges."""
