"""The result of one pass over some samples: their hashes, types, atlases and features.

Stores hold these batches, so their layout is part of the format in `docs/formats.md`.
"""

import hashlib
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple, Self

import msgspec
import numpy as np

from malsight.datasets.fingerprints import compute_fingerprint
from malsight.errors import SampleError, format_error
from malsight.features import FeatureSet
from malsight.features.pe.audit_fields import AUDIT_FIELDS
from malsight.features.pe.content import SignatureExtractor, hash_sample_tokens
from malsight.images.atlas import TILES, AtlasRenderer
from malsight.images.atlas3 import Atlas3Renderer
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample
from malsight.samples.records import RecordBlock, RecordSample

# The values of `role`. The rows of a file's embedded programs follow the file's own row.
FILE_ROLE = 0
UNPACKED_ROLE = 1
MEMBER_ROLE = 2

NO_REPORT = -1
"""The value of `calls` for a sample without a sandbox report."""
NO_LABEL = -1
"""The value of `label` for any sample but a labeled record."""
ROW_DTYPE = np.dtype(
    [
        ("digest", "V32"), ("sha256", "V32"), ("sha1", "V20"), ("md5", "V16"),
        ("fingerprint", "S72"), ("type", "S8"), ("pe_kind", "S6"), ("role", "u1"), ("label", "i1"),
        ("size", "<i8"), ("calls", "<i8"), ("date", "<M8[D]"), ("shape", "<u4", 2),
        ("fields", "<u4", len(AUDIT_FIELDS)),
    ]
)  # fmt: skip
"""The fixed-size values of one sample."""
FEATURE_DTYPE = np.dtype("<f4")
TOKEN_DTYPE = np.dtype("<u4")

REPEAT_REASON = "an earlier record has the same hash"

_UNPACKED_PATH_SUFFIX = "!UPX"
_SECONDS_PER_DAY = 86_400
_MAX_TIMESTAMP = 1 << 33

type ExtractorIds = tuple[str, ...]


class RenderRequest(NamedTuple):
    """The arrays to compute while samples are read. None of them depends on a training split."""

    atlas_version: int = 0
    """The version of the atlas to render, or 0 for none."""
    feature_sets: tuple[ExtractorIds, ...] = ()

    @property
    def store_key_parts(self) -> tuple[object, ...]:
        """The values that identify these arrays in a store key."""
        return self.atlas_version, *self.feature_sets

    @property
    def for_records(self) -> RenderRequest:
        """The request for records, which have none of the tiles that version 3 added."""
        return self._replace(atlas_version=min(self.atlas_version, 2))


class SampleBatch(msgspec.Struct, array_like=True):
    """One sample and its embedded programs, or one block of records. Fields are positional."""

    path_suffixes: list[str]
    """What each row appends to the path of the sample, or of the file of records."""
    families: list[str]
    rows: bytes
    """An array of `ROW_DTYPE`."""
    atlases: bytes
    """Each row's atlas, with every tile that the row supports. Empty unless requested."""
    invalid_lines: list[tuple[str, str]] = []
    """The path suffix of each line that is not a record, and the reason."""
    ignored_counts: dict[str, int] = {}
    """The number of valid records that were dropped for each reason."""
    features: list[bytes] = []
    """For each requested feature set, an array of `FEATURE_DTYPE` with one vector a row."""
    tokens: list[bytes] = []
    """Each row's token hashes as `TOKEN_DTYPE`. Only files have them, from atlas version 3."""

    @property
    def table(self) -> np.ndarray:
        """`rows` as a structured array."""
        return np.frombuffer(self.rows, ROW_DTYPE)

    def encode(self) -> bytes:
        """Return the batch as a store's value."""
        return zlib.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Return the batch that `encode` converted to `data`."""
        return msgspec.msgpack.decode(zlib.decompress(data), type=cls)


def build_file_batch(
    sample: Sample, embedded_programs: Sequence[Sample], request: RenderRequest
) -> SampleBatch:
    """Hash and render a file.

    Args:
        sample: The file.
        embedded_programs: The programs that a scan finds in it.
        request: The arrays to compute.

    Returns:
        The file's row, and then a row for each program.
    """
    rows = [_build_row(sample, FILE_ROLE)]
    path_suffixes = [""]
    for program in embedded_programs:
        suffix = program.path.removeprefix(sample.path)
        rows.append(
            _build_row(program, UNPACKED_ROLE if suffix == _UNPACKED_PATH_SUFFIX else MEMBER_ROLE)
        )
        path_suffixes.append(suffix.encode(errors="backslashreplace").decode())
    samples = [sample, *embedded_programs]
    return SampleBatch(
        path_suffixes=path_suffixes,
        families=[""] * len(samples),
        rows=np.array(rows, ROW_DTYPE).tobytes(),
        atlases=_render_atlases(samples, request.atlas_version),
        tokens=list(map(_encode_tokens, samples)) if request.atlas_version > 2 else [],
        features=_extract_features(samples, request),
    )


def build_record_batch(
    block: RecordBlock, repeated_lines: Collection[int], request: RenderRequest
) -> SampleBatch:
    """Render a block of EMBER2024 records.

    Args:
        block: The lines.
        repeated_lines: The numbers of the lines to count and skip.
        request: The arrays to compute.

    Returns:
        A row for each record of a supported type.
    """
    samples: list[RecordSample] = []
    vectors: list[list[bytes]] = []  # for each sample, its values in each feature set
    invalid_lines = []
    ignored_counts = Counter[str]()
    if repeated_lines:
        ignored_counts[REPEAT_REASON] = len(repeated_lines)
    for path_suffix, sample in block.parse_records("", skipped_lines=repeated_lines):
        if isinstance(sample, SampleError):
            invalid_lines.append((path_suffix, format_error(sample)))
        elif sample.type == "archive":
            ignored_counts["an APK is scanned as an archive"] += 1
        else:
            try:
                vectors.append(_extract_features([sample], request))
            except SampleError as error:  # it lacks a field that only some extractors need
                invalid_lines.append((path_suffix, format_error(error)))
                continue
            samples.append(sample)
    return SampleBatch(
        path_suffixes=[sample.path for sample in samples],
        families=[(sample.record.family or "").strip() for sample in samples],
        rows=np.array([_build_row(sample, FILE_ROLE) for sample in samples], ROW_DTYPE).tobytes(),
        atlases=_render_atlases(samples, request.for_records.atlas_version),
        invalid_lines=invalid_lines,
        ignored_counts=dict(ignored_counts),
        features=[
            b"".join([values[index] for values in vectors])
            for index in range(len(request.feature_sets))
        ],
    )


@cache
def load_feature_set(extractors: ExtractorIds) -> FeatureSet:
    """Return the feature set of `extractors`, with no feature hidden. It is created once."""
    return FeatureSet(extractors)


@cache
def create_complete_atlas(version: int) -> AtlasRenderer:
    """Return the renderer of every tile of an atlas `version` that needs no trained model."""
    if version == 2:
        return AtlasRenderer(AtlasSettings(tiles=tuple(TILES), version=2))
    settings = AtlasSettings(tiles=tuple(Atlas3Renderer.tiles), version=version)
    return Atlas3Renderer(settings, [SignatureExtractor()])


def _render_atlases(samples: Sequence[Sample], version: int) -> bytes:
    return create_complete_atlas(version).render_batch(samples).tobytes() if version else b""


def _encode_tokens(sample: Sample) -> bytes:
    return hash_sample_tokens(sample).astype(TOKEN_DTYPE).tobytes()


def _extract_features(samples: Sequence[Sample], request: RenderRequest) -> list[bytes]:
    return [
        load_feature_set(extractors).extract_batch(samples, FEATURE_DTYPE).tobytes()
        for extractors in request.feature_sets
    ]


def _build_row(sample: Sample, role: int) -> tuple[object, ...]:
    """Return the values of `ROW_DTYPE`, in order."""
    label = NO_LABEL
    day_number = None
    sha1 = bytes(20)
    md5 = bytes(16)
    if isinstance(sample, RecordSample):
        if sample.record.label in (0, 1):
            label = sample.record.label
        timestamp = sample.record.first_submission_date
        if timestamp and 0 < timestamp < _MAX_TIMESTAMP:
            day_number = int(timestamp // _SECONDS_PER_DAY)
    elif role == FILE_ROLE:  # metadata tables may be keyed by these
        sha1 = hashlib.sha1(sample.data, usedforsecurity=False).digest()
        md5 = hashlib.md5(sample.data, usedforsecurity=False).digest()
    header_fields = sample.metadata.header_fields
    return (
        bytes.fromhex(sample.compute_content_digest()),
        bytes.fromhex(sample.compute_sha256()),
        sha1,
        md5,
        "" if role == MEMBER_ROLE else compute_fingerprint(sample),
        sample.type,
        sample.metadata.program_kind,
        role,
        label,
        sample.size,
        NO_REPORT if sample.calls is None else zlib.crc32(sample.calls),
        day_number,
        (sample.shape or (0, 0))[:2],
        [header_fields.get(name, 0) & 0xFFFFFFFF for name in AUDIT_FIELDS],
    )
