"""The names and descriptions of EMBER2024's PE features, in the order of its vector."""

import re

from malsight.features.feature import Feature, Scale
from malsight.parsers.pe.ember.schema import COFF_FIELDS, DOS_HEADER_FIELDS, OPTIONAL_FIELDS
from malsight.parsers.pe.ember.warning_classes import WARNING_CLASSES

MACHINES = (
    "UNKNOWN", "I386", "R3000", "R4000", "R10000", "WCEMIPSV2", "ALPHA", "SH3", "SH3DSP", "SH3E",
    "SH4", "SH5", "ARM", "THUMB", "ARMNT", "AM33", "POWERPC", "POWERPCFP", "IA64", "MIPS16",
    "ALPHA64", "AXP64", "MIPSFPU", "MIPSFPU16", "TRICORE", "CEF", "EBC", "RISCV32", "RISCV64",
    "RISCV128", "LOONGARCH32", "LOONGARCH64", "AMD64", "M32R", "ARM64", "CEE",
)  # fmt: skip
SUBSYSTEMS = (
    "UNKNOWN", "NATIVE", "WINDOWS_GUI", "WINDOWS_CUI", "OS2_CUI", "POSIX_CUI", "NATIVE_WINDOWS",
    "WINDOWS_CE_GUI", "EFI_APPLICATION", "EFI_BOOT_SERVICE_DRIVER", "EFI_RUNTIME_DRIVER",
    "EFI_ROM", "XBOX", "WINDOWS_BOOT_APPLICATION",
)  # fmt: skip
FILE_FLAGS = (
    "RELOCS_STRIPPED", "EXECUTABLE_IMAGE", "LINE_NUMS_STRIPPED", "LOCAL_SYMS_STRIPPED",
    "AGGRESIVE_WS_TRIM", "LARGE_ADDRESS_AWARE", "16BIT_MACHINE", "BYTES_REVERSED_LO",
    "32BIT_MACHINE", "DEBUG_STRIPPED", "REMOVABLE_RUN_FROM_SWAP", "NET_RUN_FROM_SWAP", "SYSTEM",
    "DLL", "UP_SYSTEM_ONLY", "BYTES_REVERSED_HI",
)  # fmt: skip
DLL_FLAGS = (
    "HIGH_ENTROPY_VA", "DYNAMIC_BASE", "FORCE_INTEGRITY", "NX_COMPAT", "NO_ISOLATION", "NO_SEH",
    "NO_BIND", "APPCONTAINER", "WDM_DRIVER", "GUARD_CF", "TERMINAL_SERVER_AWARE",
)  # fmt: skip
DIRECTORY_NAMES = (
    "EXPORT", "IMPORT", "RESOURCE", "EXCEPTION", "SECURITY", "BASERELOC", "DEBUG", "COPYRIGHT",
    "GLOBALPTR", "TLS", "LOAD_CONFIG", "BOUND_IMPORT", "IAT", "DELAY_IMPORT", "COM_DESCRIPTOR",
    "RESERVED",
)  # fmt: skip

SECTION_BUCKET_COUNT = 50
ENTRY_BUCKET_COUNT = 10
LIBRARY_BUCKET_COUNT = 256
IMPORT_BUCKET_COUNT = 1024
EXPORT_BUCKET_COUNT = 128
RICH_BUCKET_COUNT = 32

_ADDRESS_FIELDS = (
    "PointerToSymbolTable", "AddressOfEntryPoint", "BaseOfCode", "ImageBase", "CheckSum",
)  # fmt: skip


def _define_header_field(key: str, field: str) -> Feature:
    scale = Scale.ADDRESS if field in _ADDRESS_FIELDS else Scale.SIZE
    return Feature(f"header.{key}", scale, f"its header's {field} is {{}}")


def _define_buckets(prefix: str, count: int, scale: Scale, template: str) -> list[Feature]:
    """Define one feature for each bucket. `#` in `template` stands for the bucket."""
    return [
        Feature(f"{prefix}_{index}", scale, template.replace("#", f"hash bucket {index}"))
        for index in range(count)
    ]


def _define_signed_buckets(prefix: str, count: int, scale: Scale, subject: str) -> list[Feature]:
    return _define_buckets(prefix, count, scale, f"{subject} in # have a signed sum of {{}}")


def _define_warning(warning_class: str) -> Feature:
    name = "_".join(re.findall(r"[a-z0-9]+", warning_class.lower()))
    return Feature(f"warnings.{name}", Scale.FLAG, f"pefile warns '{warning_class}'")


_HEADER_FEATURES = (
    *(_define_header_field(key, field) for key, field in COFF_FIELDS.items()),
    Feature("header.machine", Scale.COUNT, "its machine type is EMBER2024's category {}"),
    Feature("header.subsystem", Scale.COUNT, "its subsystem is EMBER2024's category {}"),
    *(_define_header_field(key, field) for key, field in OPTIONAL_FIELDS.items()),
    *(
        Feature(f"header.{flag.lower()}", Scale.FLAG, f"its header has the flag {flag}")
        for flag in (*FILE_FLAGS, *DLL_FLAGS)
    ),
    *(_define_header_field(field, field) for field in DOS_HEADER_FIELDS),
)
_SECTION_FEATURES = (
    Feature("sections.count", Scale.COUNT, "has {} {section|sections}"),
    Feature("sections.empty", Scale.COUNT, "has {} {section|sections} with no bytes in the file"),
    Feature("sections.unnamed", Scale.COUNT, "has {} {section|sections} with no name"),
    Feature("sections.executable", Scale.COUNT, "has {} readable, executable {section|sections}"),
    Feature("sections.writable", Scale.COUNT, "has {} writable {section|sections}"),
    Feature("sections.max_entropy", Scale.ENTROPY, "its highest section or overlay entropy is {}"),
    Feature("sections.min_entropy", Scale.ENTROPY, "has a constant of {} for the lowest entropy"),
    Feature(
        "sections.max_size_ratio", Scale.FRACTION, "its largest section or overlay is {} of it"
    ),
    Feature("sections.min_size_ratio", Scale.FRACTION, "has a constant of {} for the least size"),
    Feature(
        "sections.max_vsize_ratio",
        Scale.FRACTION,
        "a section's size in the file reaches {} of its size in memory",
    ),
    Feature("sections.min_vsize_ratio", Scale.FRACTION, "has a constant of {} for the least ratio"),
    *_define_signed_buckets(
        "sections.size", SECTION_BUCKET_COUNT, Scale.SIZE, "the sizes of its sections"
    ),
    *_define_signed_buckets(
        "sections.vsize", SECTION_BUCKET_COUNT, Scale.SIZE, "the virtual sizes of its sections"
    ),
    *_define_signed_buckets(
        "sections.entropy", SECTION_BUCKET_COUNT, Scale.ENTROPY, "the entropies of its sections"
    ),
    *_define_signed_buckets(
        "sections.flags", SECTION_BUCKET_COUNT, Scale.COUNT, "its section flags"
    ),
    *_define_buckets(
        "sections.entry",
        ENTRY_BUCKET_COUNT,
        Scale.COUNT,
        "the name of its entry section adds {} to #",
    ),
    Feature("overlay.size", Scale.SIZE, "has an overlay of {} {byte|bytes}", "has no overlay"),
    Feature("overlay.size_ratio", Scale.FRACTION, "{} of it is an overlay", "has no overlay"),
    Feature("overlay.entropy", Scale.ENTROPY, "its overlay has an entropy of {} bits"),
)
_SYMBOL_FEATURES = (
    Feature("imports.function_count", Scale.COUNT, "imports {} {function|functions}"),
    Feature("imports.library_count", Scale.COUNT, "imports from {} {library|libraries}"),
    *_define_buckets(
        "imports.library",
        LIBRARY_BUCKET_COUNT,
        Scale.COUNT,
        "imports from {} {library|libraries} in #",
    ),
    *_define_buckets(
        "imports.function", IMPORT_BUCKET_COUNT, Scale.COUNT, "imports {} {function|functions} in #"
    ),
    Feature("exports.present", Scale.FLAG, "exports functions"),
    *_define_signed_buckets("exports.function", EXPORT_BUCKET_COUNT, Scale.COUNT, "its exports"),
)
_DIRECTORY_FEATURES = (
    *(
        Feature(f"directories.{name.lower()}_{field}", scale, f"its {name} directory {template}")
        for name in DIRECTORY_NAMES
        for field, scale, template in (
            ("size", Scale.SIZE, "has {} {byte|bytes}"),
            ("address", Scale.ADDRESS, "is at {}"),
        )
    ),
    Feature("directories.has_relocations", Scale.FLAG, "has base relocations"),
    Feature("directories.has_dynamic_relocations", Scale.FLAG, "has dynamic relocations"),
)
_RICH_FEATURES = (
    Feature(
        "rich.count", Scale.COUNT, "its Rich header lists {} {tool|tools}", "has no Rich header"
    ),
    *_define_signed_buckets(
        "rich.tool", RICH_BUCKET_COUNT, Scale.COUNT, "the use counts of its Rich header's tools"
    ),
)
_SIGNATURE_FEATURES = (
    Feature("signature.count", Scale.COUNT, "has {} readable {signature|signatures}"),
    Feature("signature.self_signed", Scale.FLAG, "a signature has a self-issued certificate"),
    Feature("signature.no_program_name", Scale.FLAG, "a signature names no program"),
    Feature("signature.no_timestamp", Scale.FLAG, "a signature has no timestamp"),
    Feature("signature.parse_error", Scale.FLAG, "a signature cannot be parsed"),
    Feature(
        "signature.certificate_count",
        Scale.COUNT,
        "a signature has {} {certificate|certificates}",
        "has no certificate",
    ),
    Feature("signature.time", Scale.SIZE, "was last signed at Unix time {}", "has no signing time"),
    Feature(
        "signature.delay",
        Scale.SIZE,
        "was signed {} {second|seconds} after its link time",
        "has no delay between its link time and a signing time",
    ),
)

PE_FEATURES = (
    *_HEADER_FEATURES,
    *_SECTION_FEATURES,
    *_SYMBOL_FEATURES,
    *_DIRECTORY_FEATURES,
    *_RICH_FEATURES,
    *_SIGNATURE_FEATURES,
    *map(_define_warning, WARNING_CLASSES),
    Feature("warnings.count", Scale.COUNT, "pefile gives {} {class|classes} of warning"),
)
