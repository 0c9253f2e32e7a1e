"""Frozen code that only stored models need. Training never produces these parts."""
