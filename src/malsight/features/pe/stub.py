"""Whether a program is a stock stub, which training must not learn as malware."""

from collections.abc import Sequence
from typing import override

from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.toolchains import identify_stub
from malsight.samples import Sample


class StubExtractor(PEFeatureExtractor):
    """One flag. An author can forge it, so it is no default input of a model."""

    name = "stub"
    version = 1
    features = (
        Feature("stock", Scale.FLAG, "is a stock installer, self-extractor or interpreter"),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        return [identify_stub(get_pe_file(sample)) is not None]
