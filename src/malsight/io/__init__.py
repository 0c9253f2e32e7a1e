"""Paths and URLs, directory walks, path lists, atomic writes, output checks, CSV and decoding."""
