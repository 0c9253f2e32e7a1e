"""Linear sweep disassembly of a program's executable sections, with iced-x86."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from operator import attrgetter

import numpy as np

from malsight.arrays import Ints
from malsight.errors import MalsightError, RecipeError
from malsight.images.grid import read_drawn_bytes
from malsight.samples import Sample

try:
    from iced_x86 import Decoder, Instruction, Mnemonic
except ModuleNotFoundError as error:
    raise MalsightError(
        "fbam's images need a disassembler: pip install iced-x86, which on Arm needs Rust"
    ) from error

DEFAULT_OPCODES = (
    "mov", "add", "push", "call", "cmp", "lea", "pop", "je",
    "test", "jmp", "jne", "xor", "ret", "sub", "inc", "and",
)  # fmt: skip
"""Used without training data, and to complete a list of fewer than 16."""

_MNEMONIC_NAMES = {code: name.lower() for name, code in vars(Mnemonic).items() if name.isupper()}
_MAX_BYTES_PER_OPCODE = 16  # bounds the sweep if few instructions are among the selected opcodes
_CHUNK_SIZE = 2048
_get_mnemonic = attrgetter("mnemonic")


def count_opcodes(sample: Sample, max_count: int) -> dict[str, int]:
    """Count the mnemonics of a sample's first instructions.

    Args:
        sample: The sample.
        max_count: The number of instructions to decode.

    Returns:
        The count of each mnemonic, by its name in lower case.
    """
    instructions = islice(_disassemble(sample, max_count), max_count)
    counts = Counter(map(_get_mnemonic, instructions))
    return {_MNEMONIC_NAMES[code]: count for code, count in counts.items()}


def select_frequent_opcodes(counts: Counter[str]) -> tuple[str, ...]:
    """Select the opcodes to draw.

    Args:
        counts: The sum of `count_opcodes` over the training samples.

    Returns:
        The 16 most frequent valid mnemonics. `DEFAULT_OPCODES` win ties.
    """
    ranked_counts = Counter(dict.fromkeys(DEFAULT_OPCODES, 0))
    ranked_counts.update(counts)
    del ranked_counts["invalid"]
    return tuple(name for name, _ in ranked_counts.most_common(len(DEFAULT_OPCODES)))


def extract_opcode_indices(sample: Sample, opcodes: Sequence[str], max_count: int) -> Ints:
    """Encode a sample's first instructions that are among some opcodes.

    Args:
        sample: The sample.
        opcodes: Mnemonics in lower case.
        max_count: The largest number of instructions to return.

    Returns:
        Each instruction's index in `opcodes`.

    Raises:
        RecipeError: One of `opcodes` is not a mnemonic.
    """
    index_table = _build_index_table(tuple(opcodes))
    mnemonics = map(_get_mnemonic, _disassemble(sample, max_count))
    chunks = [np.empty(0, np.intp)]
    count = 0
    while count < max_count:
        indices = index_table[np.fromiter(islice(mnemonics, _CHUNK_SIZE), np.intp)]
        if not len(indices):
            break
        chunks.append(indices[indices >= 0])
        count += len(chunks[-1])
    return np.concatenate(chunks)[:max_count]


def locate_opcodes(sample: Sample, opcodes: Sequence[str], max_count: int) -> list[range]:
    """Locate the instructions that `extract_opcode_indices` encodes.

    Args:
        sample: The sample.
        opcodes: Mnemonics in lower case.
        max_count: The largest number of instructions to return.

    Returns:
        The bytes of each instruction.

    Raises:
        RecipeError: One of `opcodes` is not a mnemonic.
    """
    index_table = _build_index_table(tuple(opcodes))
    spans = (
        range(instruction.ip, instruction.ip + instruction.len)
        for instruction in _disassemble(sample, max_count)
        if index_table[instruction.mnemonic] >= 0
    )
    return list(islice(spans, max_count))


def _disassemble(sample: Sample, opcode_count: int) -> Iterator[Instruction]:
    """Decode enough bytes for `opcode_count` opcodes. An instruction's `ip` is its file offset."""
    return chain.from_iterable(_iter_decoders(sample, opcode_count * _MAX_BYTES_PER_OPCODE))


def _iter_decoders(sample: Sample, max_size: int) -> Iterator[Decoder]:
    layout = sample.metadata.layout
    bits = layout.x86_bits
    if bits is None:
        return
    remaining_size = max_size
    for executable_span in layout.executable_spans:
        span = executable_span[:remaining_size]
        if span:
            remaining_size -= len(span)
            code = read_drawn_bytes(sample, span.start, span.stop).tobytes()
            yield Decoder(bits, code, ip=span.start)


@cache
def _build_index_table(opcodes: tuple[str, ...]) -> Ints:
    """Map iced-x86's mnemonic codes, which may change between its versions, to indices or -1."""
    unknown_names = set(opcodes) - set(_MNEMONIC_NAMES.values())
    if unknown_names:
        raise RecipeError(
            f"renderer.opcodes: {min(unknown_names)} is not an x86 mnemonic in lower case"
        )
    indices = {name: index for index, name in enumerate(opcodes)}
    table = np.full(max(_MNEMONIC_NAMES) + 1, -1, np.intp)
    for code, name in _MNEMONIC_NAMES.items():
        table[code] = indices.get(name, -1)
    return table
