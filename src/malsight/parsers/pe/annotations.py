"""Names the byte ranges of a PE file's section entries, imports and resources."""

from collections.abc import Iterable, Iterator

from malsight.parsers.pe.address_space import AddressSpace
from malsight.parsers.pe.headers import PEHeaders
from malsight.parsers.pe.identity import resolve_import_name
from malsight.parsers.pe.imports import ORDINAL_PREFIX, Library
from malsight.parsers.pe.resources import RESOURCE_TYPE_NAMES, parse_resources
from malsight.text import format_count

type NamedSpan = tuple[str, range]

_MAX_RESOURCE_COUNT = 2000
_SECTION_ENTRY_SIZE = 40
_IMPORT_HINT_SIZE = 2
_DOS_LAYOUT_OFFSETS = (0, 1, *range(0x3C, 0x40))  # e_magic and e_lfanew
_LAYOUT_FIELDS = ("number_of_sections", "size_of_optional_header", "magic")
_SECTION_LAYOUT_OFFSETS = range(8, 24)  # the two sizes and two addresses in a section entry


def list_named_spans(image: AddressSpace, libraries: Iterable[Library]) -> list[NamedSpan]:
    """Name the ranges within the section table and the sections.

    Args:
        image: The file's address space.
        libraries: The entries of its import and delay import tables.

    Returns:
        Each name with its non-empty range of file offsets.
    """
    named_spans = list(_annotate_section_entries(image.headers))
    for library in libraries:
        named_spans += _annotate_imports(image, library)
    named_spans += _annotate_resources(image)
    return [(name, span) for name, span in named_spans if span]


def list_layout_offsets(headers: PEHeaders) -> list[int]:
    """List the bytes that make a file a PE and locate its sections.

    Args:
        headers: The file's headers.

    Returns:
        The file offsets of those bytes.
    """
    offsets = [*_DOS_LAYOUT_OFFSETS, headers.offset, headers.offset + 1]
    for field_name in _LAYOUT_FIELDS:
        offsets += headers.spans[field_name]
    for entry_offset in headers.section_table[::_SECTION_ENTRY_SIZE]:
        offsets += [entry_offset + field_offset for field_offset in _SECTION_LAYOUT_OFFSETS]
    return offsets


def _annotate_section_entries(headers: PEHeaders) -> Iterator[NamedSpan]:
    for index, section in enumerate(headers.sections):
        entry_span = headers.get_section_entry_span(index)
        section_name = section.name.decode("latin-1") or "a section without a name"
        yield f"the entry of {section_name}", entry_span


def _annotate_imports(image: AddressSpace, library: Library) -> Iterator[NamedSpan]:
    library_name = library.name.decode()
    yield f"the import entry of {library_name}", library.entry
    yield f"the name {library_name}", image.locate(library.name_address, len(library_name))
    thunk_size = image.headers.bits // 8
    for index, (function, thunk) in enumerate(zip(library.functions, library.thunks, strict=True)):
        qualified_name = f"{library_name}!{resolve_import_name(library.name, function)}"
        yield qualified_name, library.table[thunk_size * index :][:thunk_size]
        if not function.startswith(ORDINAL_PREFIX):
            yield qualified_name, image.locate(thunk + _IMPORT_HINT_SIZE, len(function))


def _annotate_resources(image: AddressSpace) -> Iterator[NamedSpan]:
    resources = parse_resources(image, _MAX_RESOURCE_COUNT, _MAX_RESOURCE_COUNT, None)
    tree_address = image.headers.directories["resource"].address
    yield "the resource tree", image.locate(tree_address, resources.size)
    for resource in resources.items:
        type_name = RESOURCE_TYPE_NAMES.get(resource.type, f"type {resource.type} resource")
        name = f"{type_name} of {format_count(resource.size, 'byte')}"
        yield name, image.locate(resource.address, resource.size)
