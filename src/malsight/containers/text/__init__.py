"""Finds the files that a text holds in an encoding such as base64 or hex."""

MIN_FILE_SIZE = 68
"""The size of the EICAR test file. Shorter encoded values are hashes, keys and identifiers."""
