"""The command line. Each command parses its options, makes one call, and prints."""

from malsight.cli.app import main

__all__ = ["main"]
