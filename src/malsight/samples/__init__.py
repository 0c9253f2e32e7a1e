"""Finds files, and extracts their samples."""

from malsight.samples.entry import Entry, SampleSource, list_entries
from malsight.samples.input_formats import INPUT_FORMATS, InputFormat
from malsight.samples.reader import (
    DEFAULT_MAX_SIZE,
    DEFAULT_TIMEOUT_SECONDS,
    ReadOptions,
    SampleReader,
    create_reader,
)
from malsight.samples.sample import Sample
from malsight.samples.sandbox_reports import open_reports

__all__ = [
    "DEFAULT_MAX_SIZE",
    "DEFAULT_TIMEOUT_SECONDS",
    "INPUT_FORMATS",
    "Entry",
    "InputFormat",
    "ReadOptions",
    "Sample",
    "SampleReader",
    "SampleSource",
    "create_reader",
    "list_entries",
    "open_reports",
]
