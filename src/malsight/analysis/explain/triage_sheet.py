"""Collects what an analyst needs from a file and its members. No model is involved."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from malsight.errors import SampleError, format_error
from malsight.inspection import identify_file_format
from malsight.inspection.shortcuts import read_shortcut_target
from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.file_type import OLE2_MAGIC
from malsight.parsers.indicators import IndicatorType, find_indicators
from malsight.parsers.mail_headers import MailHeaders, extract_header_block
from malsight.result import Result
from malsight.samples import Entry, Sample, SampleReader
from malsight.samples.recovery import ProgressTracker
from malsight.samples.recursive_extraction import AbandonedFile, ExtractionResult

MAX_SEARCHED_SIZE = 16 << 20
MAX_SEARCHED_FILE_COUNT = 2000
MAX_ITEM_COUNT = 200
MAX_MACRO_LENGTH = 100_000
MAX_MACRO_LINE_COUNT = 2000

_MACRO_PATH = re.compile(r"[/!]vba/[^/!]++/source\Z", re.IGNORECASE)
# The attributes that every module has, and that the VBA editor hides.
_STANDARD_ATTRIBUTE = re.compile(
    r'Attribute VB_\w++ = (?:True|False|"\w{1,31}"|"0\{[\dA-F-]{36}\}"|"1Normal\.ThisDocument")'
)
_LINE_BREAK = re.compile(r"\r\n?|\n")


class MacroModule(NamedTuple):
    """The source code of a VBA module, and the path of that member."""

    path: str
    source: str


class ShortcutTarget(NamedTuple):
    """The path of a shortcut, and the command or URL that it opens."""

    path: str
    target: str


@dataclass
class TriageSheet:
    """What a file and its members contain. All of its text comes from the file.

    Attributes:
        mail: The headers of the innermost mail that is or contains the file.
        other_results: Results of the same scanned file besides the explained one, worst first.
        omissions: A sentence for each thing that was not searched or not listed.
    """

    mail: MailHeaders | None = None
    urls: list[str] = field(default_factory=list)
    ip_addresses: list[str] = field(default_factory=list)
    email_addresses: list[str] = field(default_factory=list)
    shortcuts: list[ShortcutTarget] = field(default_factory=list)
    macros: list[MacroModule] = field(default_factory=list)
    other_results: list[Result] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Convert the sheet to plain data.

        Returns:
            The keys that it adds to an explanation's JSON.
        """
        return vars(self) | {
            "mail": self.mail._asdict() if self.mail else None,
            "shortcuts": [shortcut._asdict() for shortcut in self.shortcuts],
            "macros": [macro._asdict() for macro in self.macros],
            "other_results": [result.to_dict() for result in self.other_results],
        }


def build_triage_sheet(
    sample: Sample,
    reader: SampleReader,
    mail: MailHeaders | None = None,
    other_results: Iterable[Result] = (),
    tracker: ProgressTracker | None = None,
) -> TriageSheet:
    """Search a sample and all of its members, including those that get no result in a scan.

    Args:
        sample: The sample. A record or an image has no bytes to search.
        reader: The passwords and the size limit.
        mail: The headers of the mail that is or contains `sample`.
        other_results: The results to list, worst first.
        tracker: Skips the members that have hung or crashed a worker.

    Returns:
        The sheet.
    """
    builder = _SheetBuilder(TriageSheet(mail))
    for result in other_results:
        builder.add_item(builder.sheet.other_results, result, "other results")
    if sample.image is None and sample.data:
        builder.search_files(_iterate_files(sample, reader, tracker))
    return builder.sheet


def _iterate_files(
    sample: Sample, reader: SampleReader, tracker: ProgressTracker | None
) -> Iterator[tuple[str, Sample | SampleError]]:
    file_reader = replace(reader, input="file", reports=None, exclusions=None)
    entry = Entry(sample.path, data=bytes(sample.data))
    for event in file_reader.extract_entry(entry, is_selected=lambda *_: True, tracker=tracker):
        if isinstance(event, ExtractionResult):
            yield event.path, event.sample
        elif isinstance(event, AbandonedFile):
            yield event.file.path, event.error


class _SheetBuilder:
    """Fills a sheet up to the limits, and records each limit that it meets."""

    def __init__(self, sheet: TriageSheet) -> None:
        self.sheet = sheet
        self._remaining_size = MAX_SEARCHED_SIZE
        self._remaining_macro_length = MAX_MACRO_LENGTH
        self._remaining_macro_line_count = MAX_MACRO_LINE_COUNT
        self._seen_indicators: set[str] = set()
        self._indicator_lists: dict[IndicatorType, tuple[list[str], str]] = {
            "url": (sheet.urls, "URLs"),
            "ip_address": (sheet.ip_addresses, "IP addresses"),
            "email_address": (sheet.email_addresses, "email addresses"),
        }

    def search_files(self, files: Iterator[tuple[str, Sample | SampleError]]) -> None:
        """Add the content of `files`, each a path with its sample or its error."""
        for index, (path, sample) in enumerate(files):
            if index == MAX_SEARCHED_FILE_COUNT:
                self._record_omission(f"Only the first {index:,} files were searched.")
                return
            if isinstance(sample, SampleError):
                omission = f"{path} was not searched: {format_error(sample)}"
                self.add_item(self.sheet.omissions, omission, "omissions")
            else:
                self._search_sample(sample)

    def add_item[Item](self, items: list[Item], item: Item, plural_noun: str) -> bool:
        """Append `item` to `items` unless that list is full. Return whether it was appended."""
        if len(items) >= MAX_ITEM_COUNT:
            self._record_omission(f"Only the first {MAX_ITEM_COUNT} {plural_noun} are listed.")
            return False
        items.append(item)
        return True

    def _search_sample(self, sample: Sample) -> None:
        file_format = identify_file_format(bytes(sample.data), sample.path)
        if target := read_shortcut_target(bytes(sample.data), file_format):
            self.add_item(self.sheet.shortcuts, ShortcutTarget(sample.path, target), "shortcuts")
        if _MACRO_PATH.search(sample.path):
            self._add_macro(sample)
        text = _select_searchable_bytes(sample, file_format)
        if len(text) > self._remaining_size:
            self._record_omission(
                f"URLs and addresses are from the first {MAX_SEARCHED_SIZE >> 20} MiB only."
            )
            text = text[: self._remaining_size]
        self._remaining_size -= len(text)
        for indicator_type, value in find_indicators(text):
            self._add_indicator(indicator_type, value)

    def _add_indicator(self, indicator_type: IndicatorType, value: str) -> None:
        is_message_id = self.sheet.mail and self.sheet.mail.message_id == f"<{value}>"
        if is_message_id or value in self._seen_indicators:
            return
        values, plural_noun = self._indicator_lists[indicator_type]
        if self.add_item(values, value, plural_noun):
            self._seen_indicators.add(value)

    def _add_macro(self, sample: Sample) -> None:
        text = sample.data[: self._remaining_macro_length].decode("cp1252", "replace")
        # Blank lines are dropped, or they could push the code past the limit.
        lines = [
            line
            for line in _LINE_BREAK.split(text)
            if line.strip() and not _STANDARD_ATTRIBUTE.fullmatch(line)
        ]
        if len(text) < len(sample.data) or len(lines) > self._remaining_macro_line_count:
            self._record_omission(
                f"Macros are cut at {MAX_MACRO_LINE_COUNT:,} lines or "
                f"{MAX_MACRO_LENGTH:,} characters in all."
            )
        lines = lines[: self._remaining_macro_line_count]
        self._remaining_macro_length -= len(text)
        self._remaining_macro_line_count -= len(lines)
        if lines:
            self.add_item(self.sheet.macros, MacroModule(sample.path, "\n".join(lines)), "macros")

    def _record_omission(self, sentence: str) -> None:
        if sentence not in self.sheet.omissions:
            self.sheet.omissions.append(sentence)


def _select_searchable_bytes(sample: Sample, file_format: str) -> bytes | bytearray:
    """Omit the bytes whose members hold the same text unbroken, and a signature's own URLs."""
    if file_format == "eml":
        return extract_header_block(sample.data)
    if sample.data.startswith(OLE2_MAGIC):
        return b""
    metadata = sample.metadata
    if isinstance(metadata, FileMetadata) and metadata.pe:
        return metadata.pe.authenticode.remove_signatures()
    return sample.data
