"""Features of the sections' content, from a few windows in each."""

from collections.abc import Sequence
from typing import NamedTuple, override

import numpy as np

from malsight.features.extractor import MISSING, Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.features.pe.main_sections import find_main_sections
from malsight.features.texture import (
    compute_entropy_profile,
    compute_texture,
    create_profile_features,
    create_texture_features,
    find_profile_evidence,
    find_texture_evidence,
)
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.headers import SECTION_EXECUTABLE
from malsight.parsers.pe.section_statistics import MAX_SAMPLED_SECTIONS
from malsight.parsers.window_statistics import STEPS_PER_BIT, WINDOW_SIZE, WindowStatistics
from malsight.samples import Sample

# Frequent x86 opcodes and operands. Their frequencies separate compiled code from packed code.
_X86_BYTES = {
    0xCC: "int3", 0x90: "nop", 0xE8: "call", 0xE9: "jmp", 0xEB: "short jmp", 0x8B: "mov from",
    0x89: "mov to", 0x55: "push ebp", 0xC3: "ret", 0x0F: "two-byte opcodes", 0x83: "arithmetic",
    0x85: "test", 0x74: "jz", 0x75: "jnz", 0x50: "push eax", 0x6A: "push byte", 0x68: "push word",
    0x33: "xor", 0x24: "stack operands", 0x45: "frame operands", 0x8D: "lea", 0xC7: "mov word",
    0x81: "wide arithmetic", 0x04: "small offsets", 0xC6: "mov byte", 0x48: "64-bit prefixes",
}  # fmt: skip
_X86_BYTE_VALUES = np.array(list(_X86_BYTES))


class _SectionGroups(NamedTuple):
    """The statistics of a PE's sections that have bytes.

    Attributes:
        main: One for each field of `MainSections`.
        stored: All of them.
        executable: The executable ones.
    """

    main: list[WindowStatistics | None]
    stored: list[WindowStatistics]
    executable: list[WindowStatistics]


class SectionTextureExtractor(PEFeatureExtractor):
    """Entropy and byte classes of the code, the data and the resources, and frequent x86 bytes."""

    name = "texture"
    version = 1
    features = (
        Feature("highest", Scale.ENTROPY, "the highest entropy of a section is about {} bits"),
        Feature("lowest", Scale.ENTROPY, "the lowest entropy of a section is about {} bits"),
        Feature("mean", Scale.ENTROPY, "the mean entropy of its sections is about {} bits"),
        *create_profile_features("all", "byte"),
        *create_profile_features("executable", "executable byte"),
        *create_texture_features("code", "code"),
        *create_texture_features("data", "data"),
        *create_texture_features("variables", "writable data"),
        *create_texture_features("resources", "resources"),
        *(
            Feature(
                f"code_{byte:02x}",
                Scale.SMALL_FRACTION,
                f"{{}} of its code is 0x{byte:02X}, as in {usage}",
            )
            for byte, usage in _X86_BYTES.items()
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        main, stored, executable = _group_sections(get_pe_file(sample))
        if not stored:
            return ()
        entropies = [section.entropy for section in stored]
        total_size = sum([section.size for section in stored])
        mean_entropy = sum([section.entropy * section.size for section in stored]) // total_size
        values = [
            max(entropies) / STEPS_PER_BIT,
            min(entropies) / STEPS_PER_BIT,
            mean_entropy / STEPS_PER_BIT,
            *compute_entropy_profile(stored),
            *compute_entropy_profile(executable),
        ]
        for section in main:
            values += compute_texture(section)
        code = main[0]
        if code is None:
            values += [MISSING] * len(_X86_BYTES)
        else:
            values += (code.counts[_X86_BYTE_VALUES] / (len(code.starts) * WINDOW_SIZE)).tolist()
        return values

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        main, stored, executable = _group_sections(get_pe_file(sample))
        if not stored:
            return ()
        evidence = [
            Evidence(max(stored, key=lambda section: section.entropy).spans),
            Evidence(min(stored, key=lambda section: section.entropy).spans),
            Evidence([span for section in stored for span in section.spans]),
            *find_profile_evidence(stored),
            *find_profile_evidence(executable),
        ]
        for section in main:
            evidence += find_texture_evidence(section)
        code = main[0]
        evidence += [Evidence(code.spans if code else ())] * len(_X86_BYTES)
        return evidence


def _group_sections(pe: PEFileMetadata) -> _SectionGroups:
    all_statistics = pe.section_statistics
    sections = pe.sections[:MAX_SAMPLED_SECTIONS]
    main_indices = find_main_sections(sections)
    return _SectionGroups(
        [None if index is None else all_statistics[index] for index in main_indices],
        [statistics for statistics in all_statistics if statistics.size],
        [
            statistics
            for statistics, section in zip(all_statistics, sections, strict=True)
            if statistics.size and section.flags & SECTION_EXECUTABLE
        ],
    )
