"""Parsers of Windows PE files."""
