"""Features of x86 and x64 code, from byte patterns and call targets, without a disassembler."""

from collections.abc import Iterator
from typing import NamedTuple, override

import numpy as np

from malsight.features.feature import Feature, Scale
from malsight.features.pe.measurement import Measurement, MeasuringExtractor, divide
from malsight.parsers.pe.file_metadata import PEFileMetadata

_MAX_CODE_SIZE = 1 << 18
_MIN_CODE_SIZE = 64
_DENSITY_UNIT = 1 << 16
_RELATIVE_CALL = 0xE8
_INDIRECT_CALL = 0x15FF
_INDIRECT_JUMP = 0x25FF


class _Idiom(NamedTuple):
    """Instructions with one purpose. `patterns` are hexadecimal, separated by spaces."""

    name: str
    noun: str
    patterns: str


_IDIOMS = (
    _Idiom(
        "peb_reads",
        "{read|reads} of the process environment block",
        "64a130000000 648b0d30000000 648b1530000000 648b3530000000 65488b042560000000",
    ),
    _Idiom("own_address_reads", "{call|calls} to the next instruction", "e800000000"),
    _Idiom("stack_bytes", "{store|stores} of a constant byte on the stack", "c645 c685 c64424"),
    _Idiom("stack_words", "{store|stores} of a constant word on the stack", "c745 c785 c74424"),
    _Idiom("prologues", "function {prologue|prologues}", "558bec 5589e5"),
    _Idiom("import_calls", "{call|calls} through a pointer in memory", "ff15"),
    _Idiom("register_calls", "{call|calls} through a register", "ffd0 ffd1 ffd2"),
    _Idiom("header_checks", "{constant|constants} of a PE header", "4d5a0000 50450000"),
    _Idiom("hash_rotations", "{rotation|rotations} by 13 bits", "c1cf0d c1c80d c1ca0d c1c90d"),
    _Idiom(
        "executable_allocations",
        "{request|requests} for writable and executable memory",
        "6a406800300000 6a406800100000",
    ),
    _Idiom("padding", "{pair|pairs} of padding bytes", "cccc"),
    _Idiom("global_stores", "{store|stores} in a global variable", "890d 8915 8935 893d 891d"),
    _Idiom("constant_xors", "{XOR|XORs} with a 32-bit constant", "81f1 81f2 81f6 81f7 8175 8174"),
    _Idiom("result_tests", "{test|tests} of a return value", "85c0"),
    _Idiom("zero_arguments", "{run|runs} of four zero arguments", "6a006a006a006a00"),
)
_PATTERNS = [[bytes.fromhex(pattern) for pattern in idiom.patterns.split()] for idiom in _IDIOMS]


def _define_density(name: str, noun: str) -> Feature:
    return Feature(name, Scale.COUNT, f"has {{}} {noun} per 64 KiB of code")


class InstructionsExtractor(MeasuringExtractor):
    """The first 256 KiB of a native program's first executable section.

    A crypter that imitates compiled code still has calls that lead nowhere, and imports that no
    instruction uses.
    """

    name = "instructions"
    version = 1
    features = (
        *(_define_density(idiom.name, idiom.noun) for idiom in _IDIOMS),
        _define_density("calls", "direct {call|calls}"),
        _define_density("call_targets", "called {function|functions}"),
        Feature("valid_calls", Scale.FRACTION, "{} of its direct calls stay in their section"),
        Feature("used_imports", Scale.FRACTION, "its code calls {} of its imports directly"),
        Feature("single_calls", Scale.FRACTION, "{} of the imports that it calls have one caller"),
        _define_density("imports", "{import|imports}"),
        _define_density("relocations", "{byte|bytes} of relocations"),
    )

    @override
    def iter_measurements(self, pe: PEFileMetadata) -> Iterator[Measurement]:
        section_span = _find_code(pe)
        if pe.assembly or not section_span:
            return
        span = section_span[:_MAX_CODE_SIZE]
        code = pe.address_space.read(span.start, len(span))
        pairs = np.ndarray(len(code) - 1, "<u2", code, 0, (1,))
        pair_counts = np.bincount(pairs, minlength=1 << 16)
        scale = _DENSITY_UNIT / len(code)
        for patterns in _PATTERNS:
            count = sum(_count_pattern(code, pair_counts, pattern) for pattern in patterns)
            yield count * scale, span

        # Each element is the 32-bit operand that starts at that offset.
        operands = np.ndarray(len(code) - 3, "<i4", code, 0, (1,))
        calls = np.flatnonzero(np.frombuffer(code, np.uint8)[:-4] == _RELATIVE_CALL)
        targets = calls + 5 + operands[calls + 1]
        targets = targets[(targets >= 0) & (targets < len(section_span))]
        yield len(targets) * scale, span
        yield len(set(targets.tolist())) * scale, span
        yield divide(len(targets), len(calls)), span

        sites = np.flatnonzero((pairs[:-4] == _INDIRECT_CALL) | (pairs[:-4] == _INDIRECT_JUMP))
        pointers = operands[sites + 2].astype(np.int64)
        if pe.headers.bits == 64:  # relative to the instruction
            pointers += sites
        _, caller_counts = np.unique(pointers, return_counts=True)
        import_count = sum(len(library.functions) for library in pe.libraries)
        yield min(divide(len(caller_counts), import_count), 1), span
        yield divide(int(np.count_nonzero(caller_counts == 1)), len(caller_counts)), span
        section_scale = _DENSITY_UNIT / len(section_span)
        yield import_count * section_scale, span
        yield pe.directories["relocation"].size * section_scale, pe.headers.spans["relocation"]


def _find_code(pe: PEFileMetadata) -> range:
    for mapping in pe.address_space.mappings:
        if mapping.section.is_executable and len(mapping.file_span) >= _MIN_CODE_SIZE:
            return mapping.file_span
    return range(0)


def _count_pattern(code: bytes, pair_counts: np.ndarray, pattern: bytes) -> int:
    """Count a pattern. The histogram of byte pairs makes most searches unnecessary."""
    prefix_count = int(pair_counts[int.from_bytes(pattern[:2], "little")])
    if len(pattern) == 2 or not prefix_count:
        return prefix_count
    return code.count(pattern)
