"""The PE header fields that `audit` examines for artifacts of a collection, and their meaning."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Mask

AUDITED_FILE_TYPE = "pe"
"""The file type that has `AUDIT_FIELDS`. They are zero for every other type."""
AUDIT_FIELDS = (
    "machine", "timestamp", "characteristics", "major_linker_version", "minor_linker_version",
    "size_of_code", "size_of_initialized_data", "size_of_uninitialized_data", "entry_point",
    "base_of_code", "size_of_image", "size_of_headers", "checksum", "subsystem",
    "size_of_stack_reserve", "size_of_heap_reserve", "number_of_symbols", "win32_version",
    "loader_flags", "symbol_table", "certificate",
)  # fmt: skip
"""`certificate` is the size of the certificate table. Stores depend on this order."""

_PROGRAM_SPECIFIC_FIELDS = frozenset(
    {"entry_point", "timestamp", "size_of_code", "size_of_initialized_data", "size_of_image"}
)
_COMMONLY_SHARED_FIELDS = frozenset({"machine", "characteristics", "certificate"})
_DISARMED_COLUMNS = [AUDIT_FIELDS.index("machine"), AUDIT_FIELDS.index("subsystem")]
_SUBSYSTEM_NAMES = {1: "driver", 2: "GUI", 3: "console"}
_IMAGE_FILE_DLL = 0x2000
_SECONDS_PER_YEAR = 31_556_952


def is_disarmed_header(fields: NDArray[np.uint32]) -> Mask:
    """Return whether Machine and Subsystem are zero in each row of `AUDIT_FIELDS` values."""
    return np.asarray(~fields[:, _DISARMED_COLUMNS].any(axis=1))


def is_unusual_constant(name: str, value: int) -> bool:
    """Decide whether a value would be suspicious if nearly all files had it.

    Args:
        name: One of `AUDIT_FIELDS`.
        value: The field's value.

    Returns:
        True for a field that differs between programs, or a value that is no toolchain's default.
    """
    if name in _PROGRAM_SPECIFIC_FIELDS:
        return True
    # Defaults are small or round numbers.
    return name not in _COMMONLY_SHARED_FIELDS and (value >> 8).bit_count() > 2


def derive_header_traits(
    fields: NDArray[np.uint32], kinds: Sequence[str]
) -> Mapping[str, Sequence[str | int]]:
    """Derive the properties that may reveal a label without indicating malice.

    Args:
        fields: The `AUDIT_FIELDS` values of each file.
        kinds: Each file's kind, such as `32-bit`.

    Returns:
        Each file's value of each trait, by the name that `audit` reports.
    """
    columns = dict(zip(AUDIT_FIELDS, fields.T.tolist(), strict=True))
    linkers = zip(columns["major_linker_version"], columns["minor_linker_version"], strict=True)
    return {
        "bitness": kinds,
        "linker": [f"{major}.{minor}" for major, minor in linkers],
        "timestamp": [1970 + seconds // _SECONDS_PER_YEAR for seconds in columns["timestamp"]],
        "DLL or not": [
            "DLL" if flags & _IMAGE_FILE_DLL else "program" for flags in columns["characteristics"]
        ],
        "subsystem": [_SUBSYSTEM_NAMES.get(value, "other") for value in columns["subsystem"]],
        "signature": ["signed" if size else "unsigned" for size in columns["certificate"]],
    }
