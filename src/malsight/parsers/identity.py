"""A file's hashes, and the identifying data that it declares."""

import hashlib
from dataclasses import dataclass, field, replace

from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.metadata import SampleMetadata
from malsight.parsers.pe.authenticode import SignatureStatus
from malsight.parsers.pe.identity import (
    ImportedLibrary,
    SectionSummary,
    Signer,
    compute_imphash,
    summarize_library,
    summarize_section,
    verify_signatures,
)
from malsight.parsers.pe.toolchains import Tool, identify_toolchain
from malsight.text import format_count

_SIGNATURE_DESCRIPTIONS = {
    "valid": "it matches the file and chains to a trusted root; revocation is not checked",
    "expired": "it matches the file and chains to a trusted root, but its certificate has expired",
    "untrusted": "it matches the file, but does not chain to a trusted root",
    "invalid": "it does not match the file, which was changed or carries a copied signature",
    "unreadable": "the certificate table is truncated or malformed, which is no evidence",
    "unsigned": "no signature is embedded; Windows catalogues are not checked",
}
_STUB_DESCRIPTIONS = {
    "installer": "installer stub",
    "self-extractor": "self-extractor",
    "interpreter": "interpreter",
}


@dataclass(frozen=True, kw_only=True)
class FileIdentity:
    """A file's hashes and, for a PE file, its signature, toolchain, imports and sections."""

    md5: str | None = None
    sha1: str | None = None
    sha256: str
    imphash: str | None = None
    version_info: dict[str, str] = field(default_factory=dict)
    signer: Signer | None = None
    sections: list[SectionSummary] = field(default_factory=list)
    signature: SignatureStatus | None = None
    hidden_byte_count: int = 0
    """The number of non-zero bytes in the certificate table that belong to no signature."""
    toolchain: list[Tool] = field(default_factory=list)
    imports: list[ImportedLibrary] = field(default_factory=list)

    def format_rows(self) -> list[tuple[str, str]]:
        """Format the hashes, the toolchain and the signature for display.

        Returns:
            A heading and a value for each field that is set. No heading comes from the file.
        """
        hashes = {
            "SHA-256": self.sha256,
            "SHA-1": self.sha1,
            "MD5": self.md5,
            "Imphash": self.imphash,
        }
        rows = [(heading, digest) for heading, digest in hashes.items() if digest]
        return rows + self._format_toolchain_rows() + self._format_signature_rows()

    def _format_toolchain_rows(self) -> list[tuple[str, str]]:
        rows = []
        for tool in self.toolchain:
            text = str(tool)
            if stub := _STUB_DESCRIPTIONS.get(tool.role):
                text += (
                    f". A stock {stub} is the same in benign and malicious files, so it is no "
                    "evidence: what it carries decides"
                )
            rows.append((tool.role.capitalize(), text))
        return rows

    def _format_signature_rows(self) -> list[tuple[str, str]]:
        if self.signature is None:
            return []
        rows = [("Signature", f"{self.signature}: {_SIGNATURE_DESCRIPTIONS[self.signature]}")]
        if self.signer and self.signer.name:
            names = f"{self.signer.name}, issued by {self.signer.issuer}"
            if self.signer.verified:
                rows.append(("Signer", names))
            else:
                rows.append(("Claimed signer", f"NOT VERIFIED: {names}"))
        if self.hidden_byte_count:
            size = format_count(self.hidden_byte_count, "byte")
            rows.append(("Hidden data", f"{size} in the certificate table, which is not signed"))
        return rows


def read_identity(metadata: SampleMetadata, sha256: str) -> FileIdentity:
    """Read a file's identity.

    Args:
        metadata: The metadata of a file or of a record.
        sha256: The file's hash.

    Returns:
        The identity. That of a record has only `sha256` and `sections`.
    """
    identity = FileIdentity(sha256=sha256)
    if metadata.pe:
        sections = zip(metadata.pe.sections, metadata.pe.section_entropies, strict=True)
        summaries = [summarize_section(section, entropy) for section, entropy in sections]
        identity = replace(identity, sections=summaries)
    if not isinstance(metadata, FileMetadata):
        return identity
    identity = replace(
        identity,
        md5=hashlib.md5(metadata.data, usedforsecurity=False).hexdigest(),
        sha1=hashlib.sha1(metadata.data, usedforsecurity=False).hexdigest(),
    )
    if not metadata.pe:
        return identity
    signature, signer = verify_signatures(metadata.pe.authenticode)
    return replace(
        identity,
        imphash=compute_imphash(metadata.pe.libraries),
        version_info=metadata.pe.version_info.strings,
        signer=signer,
        signature=signature,
        hidden_byte_count=metadata.pe.authenticode.hidden_byte_count,
        toolchain=identify_toolchain(metadata.pe),
        imports=[
            *(summarize_library(library, False) for library in metadata.pe.libraries),
            *(summarize_library(library, True) for library in metadata.pe.delayed_libraries),
        ],
    )
