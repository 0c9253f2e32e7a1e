"""Parses class directories, label files and metadata tables. Nothing here reads a sample."""
