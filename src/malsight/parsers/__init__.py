"""Parsers that convert bytes to plain data. They do not access the file system."""
