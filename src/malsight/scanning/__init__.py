"""Scanning: from entries to results, under a policy, and from results to output."""
