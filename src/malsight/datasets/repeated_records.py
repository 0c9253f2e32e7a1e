"""Finds records that repeat an earlier one's hash and label. EMBER2024 lists each record twice.

A hash with two labels is kept twice, so that the conflict is reported. So is a hash in two parts
of the data, such as the training and the test set.
"""

import msgspec
import numpy as np

from malsight.datasets.labels.row import LabelRow
from malsight.datasets.sample_batch import REPEAT_REASON, SampleBatch
from malsight.samples.records import RecordBlock


class _RecordIdentity(msgspec.Struct, frozen=True, gc=False):
    sha256: str
    label: int | None = None


_IDENTITY_DECODER = msgspec.json.Decoder(_RecordIdentity)


class RepeatedLineFinder:
    """Finds repeats within one file, so that a worker need not compute their features."""

    def __init__(self) -> None:
        self._seen: set[_RecordIdentity] = set()

    def find_line_numbers(self, block: RecordBlock) -> list[int]:
        """Find the repeats in the file's next block.

        Args:
            block: The lines that follow those of the previous call.

        Returns:
            The numbers of the lines that repeat an earlier line.
        """
        line_numbers = []
        for line_number, line in enumerate(block.data.split(b"\n"), block.first_line):
            try:
                identity = _IDENTITY_DECODER.decode(line)
            except msgspec.DecodeError, UnicodeError, RecursionError:
                continue  # it is blank, or is reported when it is parsed in full
            if identity in self._seen:
                line_numbers.append(line_number)
            self._seen.add(identity)
        return line_numbers


class RepeatedRecordFilter:
    """Drops repeats across all files, before a corpus keeps their features."""

    def __init__(self) -> None:
        self._seen: dict[tuple[object, ...], set[bytes]] = {}

    def filter_batch(self, row: LabelRow, batch: SampleBatch) -> SampleBatch:
        """Drop the repeats from the next batch.

        Args:
            row: The label row that the batch was read from.
            batch: Any batch.

        Returns:
            The batch without its repeated records, which its `ignored_counts` include.
        """
        if row.input != "ember":
            return batch
        table = batch.table
        indices = []
        identities = zip(table["sha256"].tolist(), table["label"].tolist(), strict=True)
        for index, (sha256, label) in enumerate(identities):
            seen = self._seen.setdefault((row.part, row.label, label), set())
            if sha256 not in seen:
                seen.add(sha256)
                indices.append(index)
        if len(indices) == len(table):
            return batch

        def select_rows(data: bytes) -> bytes:
            return np.frombuffer(data, np.uint8).reshape(len(table), -1)[indices].tobytes()

        repeat_count = batch.ignored_counts.get(REPEAT_REASON, 0) + len(table) - len(indices)
        return msgspec.structs.replace(
            batch,
            path_suffixes=[batch.path_suffixes[index] for index in indices],
            families=[batch.families[index] for index in indices],
            rows=select_rows(batch.rows),
            atlases=select_rows(batch.atlases),
            features=[select_rows(values) for values in batch.features],
            ignored_counts=batch.ignored_counts | {REPEAT_REASON: repeat_count},
        )
