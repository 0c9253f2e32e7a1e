"""The identifying data of a PE file: its import hash, its signer and its sections."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from malsight.parsers.pe.authenticode import Authenticode, SignatureStatus
from malsight.parsers.pe.imports import ORDINAL_PREFIX, Library
from malsight.parsers.pe.metadata import SectionMetadata

_ACCESS_FLAGS = {"r": 0x40000000, "w": 0x80000000, "x": 0x20000000}
_IMPHASH_OMITTED_EXTENSIONS = ("dll", "ocx", "sys")


@dataclass(frozen=True)
class Signer:
    """The subject that a signature names. Anyone can copy or create a signature.

    Attributes:
        name: The certificate's subject, or None if the signature cannot be parsed.
        issuer: The certificate's issuer.
        verified: Whether the status is `valid` or `expired`. If not, both names are mere claims.
    """

    name: str | None
    issuer: str | None = None
    verified: bool = False


@dataclass(frozen=True)
class SectionSummary:
    """One section. `entropy` is in bits per byte, and `access` has the form `r-x`."""

    name: str
    raw_size: int
    virtual_size: int
    entropy: float
    access: str


@dataclass(frozen=True)
class ImportedLibrary:
    """A library, the functions imported from it, and whether it is loaded only on first use."""

    name: str
    functions: list[str]
    is_delayed: bool


def summarize_library(library: Library, is_delayed: bool) -> ImportedLibrary:
    """Summarize an entry of an import table for display.

    Args:
        library: The entry.
        is_delayed: Whether it is in the delay import table.

    Returns:
        The summary.
    """
    functions = [resolve_import_name(library.name, function) for function in library.functions]
    return ImportedLibrary(library.name.decode(errors="replace"), functions, is_delayed)


def resolve_import_name(library_name: bytes, function_name: bytes) -> str:
    """Return the name of an imported function.

    Args:
        library_name: The library that exports the function.
        function_name: The function's name, or `ORDINAL` followed by its ordinal.

    Returns:
        The name. For an ordinal, this is the name that pefile knows, or else `ord` and the number.
    """
    if not function_name.startswith(ORDINAL_PREFIX):
        return function_name.decode(errors="replace")
    from ordlookup import ordLookup

    ordinal = int(function_name.removeprefix(ORDINAL_PREFIX))
    return str(ordLookup(library_name.lower(), ordinal, make_name=True).decode())


def compute_imphash(libraries: Iterable[Library]) -> str | None:
    """Compute the import hash as pefile does.

    Args:
        libraries: The entries of the import table.

    Returns:
        The hexadecimal MD5 hash, or None if no function is imported.
    """
    qualified_names = []
    for library in libraries:
        library_name = library.name.decode().lower()
        stem, separator, extension = library_name.rpartition(".")
        if separator and extension in _IMPHASH_OMITTED_EXTENSIONS:
            library_name = stem
        for function in library.functions:
            function_name = resolve_import_name(library.name, function).lower()
            qualified_names.append(f"{library_name}.{function_name}")
    if not qualified_names:
        return None
    return hashlib.md5(",".join(qualified_names).encode(), usedforsecurity=False).hexdigest()


def verify_signatures(authenticode: Authenticode) -> tuple[SignatureStatus, Signer | None]:
    """Verify a file's signatures against Microsoft's roots, at the current time.

    Args:
        authenticode: The file's signatures.

    Returns:
        The status of the best signature, and its signer. An unsigned file has no signer.
    """
    if not authenticode.table_span:
        return "unsigned", None
    from malsight.parsers.pe.authenticode.roots import load_microsoft_roots

    trust_store = load_microsoft_roots()
    now = datetime.now(UTC)
    status = authenticode.get_status(trust_store, now)
    certificate = authenticode.get_best_signer(trust_store, now)
    if certificate is None:
        return status, Signer(None)
    is_verified = status in ("valid", "expired")
    return status, Signer(certificate.common_name, certificate.issuer_name, is_verified)


def summarize_section(section: SectionMetadata, entropy: float) -> SectionSummary:
    """Summarize a section for display.

    Args:
        section: Its entry in the section table.
        entropy: The entropy of its bytes, in bits per byte.

    Returns:
        The summary.
    """
    access = "".join(
        letter if section.flags & flag else "-" for letter, flag in _ACCESS_FLAGS.items()
    )
    return SectionSummary(
        section.name, section.raw_size, section.virtual_size, round(entropy, 2), access
    )
