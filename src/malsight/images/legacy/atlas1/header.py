"""The tile of header fields.

It leaves out what only dates a build or marks a collection: the timestamp, the linker's version,
the checksum's value and the entry point.
"""

from collections.abc import Iterator

from malsight.images.legacy.atlas1.view import Patch, SampleView, encode_magnitude

_SIZES = (
    "size_of_code", "size_of_initialized_data", "size_of_uninitialized_data", "base_of_code",
    "image_base", "section_alignment", "file_alignment", "size_of_image", "size_of_headers",
    "size_of_stack_reserve", "size_of_stack_commit", "size_of_heap_reserve", "size_of_heap_commit",
    "number_of_symbols", "major_image_version", "minor_image_version", "subsystem",
    "number_of_sections", "number_of_directories", "major_os_version", "minor_os_version",
    "major_subsystem_version", "minor_subsystem_version",
)  # fmt: skip
_FLAGS = {
    "characteristics": (0, 2, 3, 5, 7, 8, 9, 13),
    "dll_characteristics": (6, 8, 10, 14, 15),
    "magic": (9,),  # set in a 64-bit program
}


def draw_header(view: SampleView) -> Iterator[Patch]:
    """Draw the header's sizes, versions and flags, and the size of each data directory."""
    headers = view.headers
    if not headers:
        return
    values = headers.fields
    spans = headers.spans
    for name in _SIZES:
        yield (encode_magnitude(values[name]),), (spans[name],)
    for name, bits in _FLAGS.items():
        yield [255 * (values[name] >> bit & 1) for bit in bits], (spans[name],)
    yield (255 if values["checksum"] else 0,), (spans["checksum"],)
    yield (encode_magnitude(headers.offset),), (range(0x3C, 0x40),)
    for name, (address, size) in headers.directories.items():
        yield (encode_magnitude(size) if address else 0,), (spans[name],)
