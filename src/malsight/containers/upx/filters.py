"""Reverses UPX's filters, which convert the targets of calls and jumps to absolute addresses."""

import re
import struct

_FILTER_IDS = (*range(0x11, 0x17), 0x24, 0x25, 0x26, 0x36, 0x46, 0x49)
_OPCODE_PATTERNS = (rb"[\xe8\xe9]", rb"\xe8", rb"\xe9")
_CONDITIONAL_JUMP_FILTER = 0x49
_CONDITIONAL_JUMP_PATTERN = rb"(?:[\xe8\xe9]|\x0f[\x80-\x8f])"


def reverse_filter(image: bytearray, code_span: range, filter_id: int, marker: int) -> None:
    """Restore relative targets in place.

    Args:
        image: The decompressed memory image.
        code_span: The byte range that was filtered.
        filter_id: UPX's number for the filter, or 0 for none.
        marker: The high byte by which the later filters mark the targets that they converted.

    Raises:
        ValueError: If UPX does not apply that filter to a PE.
    """
    if not filter_id:
        return
    if filter_id not in _FILTER_IDS:
        raise ValueError(f"unknown filter {filter_id:#x}")
    family, variant = divmod(filter_id, 16)
    if filter_id == _CONDITIONAL_JUMP_FILTER:
        opcode_pattern = _CONDITIONAL_JUMP_PATTERN
    else:
        opcode_pattern = _OPCODE_PATTERNS[variant % 3]
    if family > 1:
        target_pattern = b"%b..." % re.escape(bytes([marker]))
        bias = marker << 24
    else:
        target_pattern = b"...."
        bias = 0

    # The last byte is never part of a converted instruction.
    stop = max(min(code_span.stop, len(image)) - 1, code_span.start)
    code = bytes(image[code_span.start : stop])
    read_target = struct.Struct(">I" if variant > 3 else "<I").unpack_from
    write_displacement = struct.Struct("<I").pack_into
    for match in re.finditer(opcode_pattern + target_pattern, code, re.DOTALL):
        offset = code_span.start + match.end() - 4
        (target,) = read_target(image, offset)
        write_displacement(image, offset, target - bias - offset & 0xFFFFFFFF)
