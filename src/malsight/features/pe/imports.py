"""Features of the imports: their number, their libraries and their API categories."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.api_categories import (
    API_CATEGORIES,
    CATEGORIZED_FUNCTIONS,
    WINSOCK_ORDINALS,
)
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file, get_pe_metadata
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.imports import EXPORT_DIRECTORY_SIZE, ORDINAL_PREFIX, Library
from malsight.samples import Sample

_COMMON_LIBRARY_INDICES = {
    stem: index
    for index, stem in enumerate(
        b"kernel32 user32 advapi32 gdi32 ole32 shell32 oleaut32 comctl32 winmm ws2_32 comdlg32 "
        b"msvcrt winspool.drv wininet msvbvm60 version shlwapi rasapi32 wsock32 msvfw32 oledlg "
        b"netapi32 urlmon avicap32 ntdll psapi iphlpapi mpr crypt32 mscoree ntoskrnl.exe rpcrt4 "
        b"imm32 mfc42 winhttp wtsapi32 userenv bcrypt gdiplus setupapi secur32 dbghelp".split()
    )
}
_RUNTIME_PREFIXES = (b"msvcr", b"msvcp", b"vcruntime", b"api-ms", b"ucrt")
_WINSOCK_LIBRARIES = (b"ws2_32.dll", b"wsock32.dll")
# pefile replaces these libraries' ordinals with names, so a record differs from its file there.
_RESOLVED_ORDINAL_LIBRARIES = (*_WINSOCK_LIBRARIES, b"oleaut32.dll")
_HASH_BUCKET_COUNT = 256
_TEMPLATE_START = "imports {} {function|functions}"
_CATEGORY_FEATURES = [
    Feature(name, Scale.COUNT, f"{_TEMPLATE_START} that {category.clause}")
    for name, category in API_CATEGORIES.items()
]


class _ImportedFunction(NamedTuple):
    """A function's name, and the bytes of that name or of its ordinal."""

    name: bytes
    span: range


class ImportsExtractor(PEFeatureExtractor):
    """The import table as pefile reads it: of a repeated library, only the last entry counts."""

    name = "imports"
    version = 1
    supports_records = True
    features = (
        Feature("libraries", Scale.COUNT, "imports from {} {library|libraries}"),
        Feature("functions", Scale.COUNT, _TEMPLATE_START),
        Feature("functions_each", Scale.COUNT, f"{_TEMPLATE_START} per library"),
        Feature(
            "single_functions",
            Scale.COUNT,
            "has {} {library|libraries} from which it imports only one function",
        ),
        Feature(
            "runtimes", Scale.COUNT, "imports from {} {library|libraries} of a newer C runtime"
        ),
        Feature("other_libraries", Scale.COUNT, "imports from {} less common {library|libraries}"),
        Feature("ordinals", Scale.COUNT, f"{_TEMPLATE_START} by ordinal"),
        Feature("cpp", Scale.COUNT, "imports {} C++ {function|functions}"),
        Feature(
            "narrow_share", Scale.FRACTION, "{} of its imports that take text are the ANSI variants"
        ),
        Feature("exports", Scale.COUNT, "exports {} {function|functions}"),
        *_CATEGORY_FEATURES,
        *(
            Feature(f"from_{stem.partition('.')[0]}", Scale.COUNT, f"{_TEMPLATE_START} from {stem}")
            for stem in map(bytes.decode, _COMMON_LIBRARY_INDICES)
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_metadata(sample)
        imports = pe.imports
        common_library_counts = [0] * len(_COMMON_LIBRARY_INDICES)
        runtime_count = 0
        other_library_count = 0
        for library, functions in imports.items():
            stem = _get_stem(library)
            if stem in _COMMON_LIBRARY_INDICES:
                common_library_counts[_COMMON_LIBRARY_INDICES[stem]] += len(functions)
            elif stem.startswith(_RUNTIME_PREFIXES):
                runtime_count += 1
            else:
                other_library_count += 1
        function_counts = list(map(len, imports.values()))
        names = list(filter(None, _iter_comparable_names(imports)))
        joined_names = b"\0".join(names)
        last_characters = bytes(map(itemgetter(-1), names))
        ansi_count = last_characters.count(b"A")
        unicode_count = last_characters.count(b"W")
        return [
            len(imports),
            sum(function_counts),
            sum(function_counts) // (len(imports) or 1),
            function_counts.count(1),
            runtime_count,
            other_library_count,
            joined_names.count(ORDINAL_PREFIX),
            joined_names.count(b"\0?"),
            (ansi_count + 1) / (ansi_count + unicode_count + 2),
            pe.export_count,
            *_count_by_category(imports.items()),
            *common_library_counts,
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        libraries = _drop_repeated_libraries(pe.libraries)
        common_libraries: dict[bytes, list[Library]] = {
            stem: [] for stem in _COMMON_LIBRARY_INDICES
        }
        runtimes = []
        other_libraries = []
        for library in libraries:
            stem = _get_stem(library.name)
            if stem in common_libraries:
                common_libraries[stem].append(library)
            elif stem.startswith(_RUNTIME_PREFIXES):
                runtimes.append(library)
            else:
                other_libraries.append(library)
        single_function_libraries = [item for item in libraries if len(item.functions) == 1]
        tables = Evidence(_locate_libraries(pe, libraries))
        names = Evidence([function.span for function in _locate_functions(pe, libraries)])
        export_address = pe.directories["export"].address
        export_span = pe.address_space.locate(export_address, EXPORT_DIRECTORY_SIZE)
        return [
            *[tables] * 3,
            _create_library_evidence(pe, single_function_libraries),
            _create_library_evidence(pe, runtimes),
            _create_library_evidence(pe, other_libraries),
            tables,
            *[names] * 2,
            Evidence([export_span] if export_address else ()),
            *_find_category_evidence(pe, libraries),
            *(Evidence(_locate_libraries(pe, group)) for group in common_libraries.values()),
        ]


class AllImportsExtractor(PEFeatureExtractor):
    """The imports that a record lacks: repeated libraries and delay imports."""

    name = "all_imports"
    version = 1
    features = (
        Feature("repeated_libraries", Scale.COUNT, "has {} repeated library {entry|entries}"),
        Feature("no_lookup_share", Scale.FRACTION, "{} of its libraries have no lookup table"),
        Feature("functions", Scale.COUNT, f"{_TEMPLATE_START}, counting repeated libraries"),
        Feature("delayed_libraries", Scale.COUNT, "loads {} {library|libraries} on first use"),
        Feature("delayed_functions", Scale.COUNT, "has {} delay {import|imports}"),
        *_CATEGORY_FEATURES,
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_file(sample)
        libraries = pe.libraries
        delayed_libraries = pe.delayed_libraries
        no_lookup_count = [library.has_lookup for library in libraries].count(False)
        imports = [(library.name, library.functions) for library in libraries + delayed_libraries]
        return [
            len(libraries) - len({library.name.lower() for library in libraries}),
            no_lookup_count / (len(libraries) or 1),
            sum([len(library.functions) for library in libraries]),
            len(delayed_libraries),
            sum([len(library.functions) for library in delayed_libraries]),
            *_count_by_category(imports),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        return [
            *[Evidence(_locate_libraries(pe, pe.libraries))] * 3,
            *[_create_library_evidence(pe, pe.delayed_libraries)] * 2,
            *_find_category_evidence(pe, pe.libraries + pe.delayed_libraries),
        ]


class HashedImportsExtractor(PEFeatureExtractor):
    """The number of imported names in each of 256 hash buckets."""

    name = "hashed_imports"
    version = 1
    supports_records = True
    features = tuple(
        Feature(
            str(bucket),
            Scale.COUNT,
            f"{_TEMPLATE_START} whose {{name hashes|names hash}} to {bucket}",
        )
        for bucket in range(_HASH_BUCKET_COUNT)
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        counts = [0] * _HASH_BUCKET_COUNT
        for checksum in map(zlib.crc32, _iter_comparable_names(get_pe_metadata(sample).imports)):
            counts[checksum % _HASH_BUCKET_COUNT] += 1
        return counts

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        libraries = [
            library
            for library in _drop_repeated_libraries(pe.libraries)
            if library.name.lower() not in _RESOLVED_ORDINAL_LIBRARIES
        ]
        buckets: list[list[_ImportedFunction]] = [[] for _ in range(_HASH_BUCKET_COUNT)]
        for function in _locate_functions(pe, libraries):
            buckets[zlib.crc32(function.name) % _HASH_BUCKET_COUNT].append(function)
        return [_create_function_evidence(bucket) for bucket in buckets]


def _get_stem(library_name: bytes) -> bytes:
    return library_name.lower().removesuffix(b".dll")


def _iter_comparable_names(imports: Mapping[bytes, Sequence[bytes]]) -> Iterable[bytes]:
    """Return the function names that are the same in a file and in its record."""
    name_lists = [
        functions
        for library, functions in imports.items()
        if library.lower() not in _RESOLVED_ORDINAL_LIBRARIES
    ]
    return chain.from_iterable(name_lists)


def _count_by_category(imports: Iterable[tuple[bytes, Sequence[bytes]]]) -> list[int]:
    """Count the distinct functions of each category. The A and W variants count as one."""
    names: set[bytes] = set()
    for library, functions in imports:
        names |= CATEGORIZED_FUNCTIONS.keys() & functions
        if library.lower() in _WINSOCK_LIBRARIES:
            ordinals = WINSOCK_ORDINALS.keys() & functions
            names.update(WINSOCK_ORDINALS[ordinal] for ordinal in ordinals)
    counts = [0] * len(API_CATEGORIES)
    for category_index, _ in {CATEGORIZED_FUNCTIONS[name] for name in names}:
        counts[category_index] += 1
    return counts


def _drop_repeated_libraries(libraries: list[Library]) -> list[Library]:
    """Keep the last entry of each library, as `PEMetadata.imports` does."""
    return list({library.name: library for library in libraries}.values())


def _locate_functions(pe: PEFileMetadata, libraries: list[Library]) -> list[_ImportedFunction]:
    """Return each function that has a name or is in `WINSOCK_ORDINALS`."""
    thunk_size = pe.headers.bits // 8
    functions = []
    for library in libraries:
        is_winsock = library.name.lower() in _WINSOCK_LIBRARIES
        for index, (name, thunk) in enumerate(zip(library.functions, library.thunks, strict=True)):
            if not name.startswith(ORDINAL_PREFIX):
                span = pe.address_space.locate(thunk + 2, len(name))  # a hint precedes the name
                functions.append(_ImportedFunction(name, span))
            elif is_winsock and name in WINSOCK_ORDINALS:
                span = library.table[thunk_size * index :][:thunk_size]
                functions.append(_ImportedFunction(WINSOCK_ORDINALS[name], span))
    return functions


def _locate_libraries(pe: PEFileMetadata, libraries: list[Library]) -> list[range]:
    """Return the bytes of each library's descriptor, name and thunk table."""
    spans = []
    for library in libraries:
        name_span = pe.address_space.locate(library.name_address, len(library.name))
        spans += [library.entry, name_span, library.table]
    return spans


def _create_library_evidence(pe: PEFileMetadata, libraries: list[Library]) -> Evidence:
    names = [library.name.decode() for library in libraries]
    return Evidence(_locate_libraries(pe, libraries), names)


def _create_function_evidence(functions: list[_ImportedFunction]) -> Evidence:
    distinct_names = dict.fromkeys(function.name.decode() for function in functions)
    return Evidence([function.span for function in functions], list(distinct_names))


def _find_category_evidence(pe: PEFileMetadata, libraries: list[Library]) -> list[Evidence]:
    categories: list[list[_ImportedFunction]] = [[] for _ in API_CATEGORIES]
    for function in _locate_functions(pe, libraries):
        if function.name in CATEGORIZED_FUNCTIONS:
            category_index, _ = CATEGORIZED_FUNCTIONS[function.name]
            categories[category_index].append(function)
    return [_create_function_evidence(functions) for functions in categories]
