"""Features of what a program says of its origin, and of whether those statements agree."""

import re
from collections.abc import Iterator
from typing import override

from malsight.features.feature import Feature, Scale
from malsight.features.name_statistics import compute_name_statistics, define_name_features
from malsight.features.pe.measurement import Measurement, MeasuringExtractor
from malsight.parsers.pe.debug import parse_debug_info
from malsight.parsers.pe.file_metadata import PEFileMetadata

# The feature name and the noun of each version string whose length is a feature.
_MEASURED_STRINGS = {
    "CompanyName": ("company", "company name"),
    "ProductName": ("product", "product name"),
    "FileDescription": ("description", "description"),
    "LegalCopyright": ("copyright", "copyright notice"),
    "OriginalFilename": ("original_name", "original name"),
    "InternalName": ("internal_name", "internal name"),
    "Comments": ("comments", "comment"),
    "LegalTrademarks": ("trademarks", "trademark notice"),
    "FileVersion": ("version", "version number"),
}
_STANDARD_KEYS = frozenset(
    (*_MEASURED_STRINGS, "ProductVersion", "Version", "PrivateBuild", "SpecialBuild")
)
_TEMPLATE_VERSIONS = ("1.0.0.0", "0.0.0.0", "1.00", "1, 0, 0, 1", "1.0.0.1")
_MANIFEST_FLAGS = {
    b'level="requireAdministrator"': Feature("administrator", Scale.FLAG, "asks for elevation"),
    b"MyApplication.app": Feature(
        "template_manifest", Scale.FLAG, "has Visual Studio's unedited manifest"
    ),
    b"Common-Controls": Feature("visual_styles", Scale.FLAG, "asks for visual styles"),
    b"supportedOS": Feature("supported_systems", Scale.FLAG, "lists the systems that it supports"),
}
_XML_COMMENT = rb"(?s)<!--.*?(?:-->|\Z)"
_COMPARED_PREFIX_LENGTH = 5


class ProvenanceExtractor(MeasuringExtractor):
    """The version strings, the symbol file's path and the manifest."""

    name = "provenance"
    version = 1
    features = (
        *(
            Feature(
                f"{name}_length",
                Scale.COUNT,
                f"its {noun} has {{}} {{character|characters}}",
                f"states no {noun}",
            )
            for name, noun in _MEASURED_STRINGS.values()
        ),
        Feature("name_in_product", Scale.FLAG, "its original name resembles its product's"),
        Feature("names_agree", Scale.FLAG, "its original and internal names agree"),
        Feature("company_in_copyright", Scale.FLAG, "its copyright notice names its company"),
        Feature("template_version", Scale.FLAG, "has a project template's version number"),
        Feature("versions_agree", Scale.FLAG, "its file and product versions agree"),
        Feature("wrong_extension", Scale.FLAG, "its original name confuses EXE and DLL"),
        Feature("unusual_keys", Scale.COUNT, "has {} unusual version {string|strings}"),
        *define_name_features("name", "its original names"),
        Feature(
            "symbol_path_length",
            Scale.COUNT,
            "its symbol file's path has {} {character|characters}",
            "names no symbol file",
        ),
        Feature("symbol_path_depth", Scale.COUNT, "was built {} {directory|directories} deep"),
        Feature("built_by_user", Scale.FLAG, "was built in a user's profile"),
        Feature("built_on_desktop", Scale.FLAG, "was built on a user's desktop"),
        Feature("debug_build", Scale.FLAG, "was built in a directory named Debug"),
        Feature("symbol_name_agrees", Scale.FLAG, "its symbol file has its original name"),
        Feature("reproducible", Scale.FLAG, "is a reproducible build"),
        *_MANIFEST_FLAGS.values(),
    )

    @override
    def iter_measurements(self, pe: PEFileMetadata) -> Iterator[Measurement]:
        strings = {key: text.lower() for key, text in pe.version_info.strings.items()}
        name = _remove_extension(pe.version_info.strings.get("OriginalFilename", ""))
        stem = name.lower()
        for value in _iter_version_values(strings, stem, pe.headers.is_dll):
            yield value, pe.version_info.span
        for value in compute_name_statistics([name.encode(errors="replace")] if name else []):
            yield value, pe.version_info.span
        debug_info = parse_debug_info(pe.address_space)
        symbol_path = debug_info.symbol_path.decode(errors="replace").lower()
        for value in _iter_symbol_path_values(symbol_path, stem):
            yield value, debug_info.span
        yield debug_info.is_reproducible, debug_info.span
        span = pe.manifest_span
        manifest = re.sub(_XML_COMMENT, b"", pe.address_space.read(span.start, len(span)))
        for marker in _MANIFEST_FLAGS:
            yield marker in manifest, span


def resembles_product(name: str, version_strings: dict[str, str]) -> bool:
    """Return whether the start of `name` occurs in the product's name or description.

    Args:
        name: The name of a file or an assembly.
        version_strings: The strings of the version resource.
    """
    product = version_strings.get("ProductName", "") + version_strings.get("FileDescription", "")
    return _contains_prefix(product.replace(" ", "").lower(), name.lower())


def _iter_version_values(strings: dict[str, str], stem: str, is_dll: bool) -> Iterator[float]:
    for key in _MEASURED_STRINGS:
        yield len(strings.get(key, ""))
    yield resembles_product(stem, strings)
    yield bool(stem) and _remove_extension(strings.get("InternalName", "")) == stem
    yield _contains_prefix(strings.get("LegalCopyright", ""), strings.get("CompanyName", ""))
    version = strings.get("FileVersion", "")
    yield version in _TEMPLATE_VERSIONS
    yield version == strings.get("ProductVersion")
    yield strings.get("OriginalFilename", "").endswith(".exe" if is_dll else ".dll")
    yield len(strings.keys() - _STANDARD_KEYS)


def _iter_symbol_path_values(path: str, stem: str) -> Iterator[float]:
    yield len(path)
    yield path.count("\\")
    yield "\\users\\" in path or "\\documents and settings\\" in path
    yield "\\desktop\\" in path
    yield "\\debug\\" in path
    yield bool(stem) and stem in path


def _contains_prefix(text: str, name: str) -> bool:
    return bool(name) and name[:_COMPARED_PREFIX_LENGTH] in text


def _remove_extension(file_name: str) -> str:
    return file_name.rsplit(".", 1)[0]
