"""The FBAM paper's image: bytes in red, opcode pairs in green and API calls in blue."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import override

import numpy as np
from msgspec import structs

from malsight.arrays import Mask, Pixels
from malsight.errors import Parameter, SampleError
from malsight.images.grid import find_runs, read_drawn_bytes
from malsight.images.renderer import Renderer
from malsight.recipes.renderers import ChannelsSettings
from malsight.samples import Sample


@dataclass(frozen=True)
class ChannelsRenderer(Renderer):
    """Draws three sequences, each truncated or padded. The disassembler is imported on use."""

    settings: ChannelsSettings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return 3, self.settings.size, self.settings.size

    @override
    def render(self, sample: Sample) -> Pixels:
        from malsight.images.opcodes import DEFAULT_OPCODES, extract_opcode_indices

        if self.settings.reports and sample.calls is None:
            raise SampleError(
                "the model needs a sandbox report of this sample (", Parameter("sandbox"), ")"
            )
        pixel_count = self.settings.size**2
        planes = np.zeros((3, pixel_count), np.uint8)
        red, green, blue = planes
        red[:] = read_drawn_bytes(sample, 0, pixel_count)
        opcodes = self.settings.opcodes or DEFAULT_OPCODES
        indices = extract_opcode_indices(sample, opcodes, pixel_count + 1)
        pairs = 16 * indices[:-1] + indices[1:]
        green[: len(pairs)] = pairs
        if self.settings.reports is not False and sample.calls:
            blue[: len(sample.calls)] = np.frombuffer(sample.calls[:pixel_count], np.uint8)
        return planes.reshape(self.shape)

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        """Blue pixels show no bytes of the sample."""
        from malsight.images.opcodes import DEFAULT_OPCODES, locate_opcodes

        red, green, _ = pixels.reshape(3, -1)
        spans = locate_opcodes(sample, self.settings.opcodes or DEFAULT_OPCODES, len(green) + 1)
        byte_mask = np.zeros(max([len(red), *(span.stop for span in spans)]), bool)
        byte_mask[: len(red)] = red
        pair_count = max(len(spans) - 1, 0)
        for pair_index in np.flatnonzero(green[:pair_count]):
            for span in spans[pair_index : pair_index + 2]:
                byte_mask[span.start : span.stop] = True
        return find_runs(byte_mask[: len(sample.unpadded)])

    @override
    def fit(self, samples: Iterable[Sample]) -> ChannelsSettings:
        from malsight.images.opcodes import count_opcodes, select_frequent_opcodes

        opcode_counts = Counter[str]()
        has_reports = False
        for sample in samples:
            has_reports |= sample.calls is not None
            if not self.settings.opcodes:
                opcode_counts.update(count_opcodes(sample, self.settings.size**2))
        return structs.replace(
            self.settings,
            opcodes=self.settings.opcodes or select_frequent_opcodes(opcode_counts),
            reports=has_reports if self.settings.reports is None else self.settings.reports,
        )
