"""The parts of the extractor `strings` that are specific to PE files."""

from malsight.features.pe.api_categories import API_CATEGORIES
from malsight.features.pe.main_sections import find_main_sections
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.section_statistics import MAX_SAMPLED_SECTIONS

_MIN_FUNCTION_NAME_LENGTH = 7


def join_function_names(*category_names: str) -> str:
    """List the API functions whose names are long enough to be keywords.

    Args:
        category_names: Keys of `API_CATEGORIES`.

    Returns:
        The functions' names, separated by `|`.
    """
    return "|".join(
        name
        for category_name in category_names
        for name in API_CATEGORIES[category_name].functions.split()
        if len(name) >= _MIN_FUNCTION_NAME_LENGTH
    )


def read_text_blocks(pe: PEFileMetadata, max_size: int) -> list[tuple[range, bytes]]:
    """Read the parts of a PE that usually hold its strings.

    Args:
        pe: The file.
        max_size: The largest size of a block.

    Returns:
        The offsets and bytes of up to three blocks.
    """
    spans = _find_text_spans(pe, max_size)
    return [(span, pe.address_space.read(span.start, len(span))) for span in spans]


def _find_text_spans(pe: PEFileMetadata, max_size: int) -> list[range]:
    assembly = pe.declared_assembly
    if assembly:
        return [assembly.find_stream(name)[:max_size] for name in (b"#Strings", b"#US")]
    main_sections = find_main_sections(pe.sections[:MAX_SAMPLED_SECTIONS])
    mappings = pe.address_space.mappings
    data_indices = dict.fromkeys((main_sections.data, main_sections.writable_data))
    spans = [mappings[index].file_span[:max_size] for index in data_indices if index is not None]
    if main_sections.code is not None:
        # Delphi and Visual Basic store their strings among their code.
        spans.append(mappings[main_sections.code].file_span[-max_size:])
    return spans
