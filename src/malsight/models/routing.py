"""Route each sample to the first of several models that supports its type."""

from collections.abc import Sequence
from typing import Unpack

from malsight.errors import ModelError
from malsight.models.model import Predictor
from malsight.models.thresholds import validate_fpr
from malsight.recipes.renderers import uses_sandbox_reports
from malsight.samples import ReadOptions, Sample, SampleReader
from malsight.text import format_list

type Thresholds = tuple[float | None, ...]
"""The threshold of each model of a router. It is None for one without a benign class."""


class ModelRouter:
    """One or more models, in their order of precedence.

    Attributes:
        predictors: The models.
        name: Their names, joined with `+`.
        file_types: The types that any of them supports.
    """

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors = tuple(predictors)
        self.name = "+".join(predictor.name for predictor in predictors)
        self._index_by_type: dict[str, int] = {}
        for index, predictor in enumerate(predictors):
            for file_type in predictor.manifest.types:
                self._index_by_type.setdefault(file_type, index)
        self.file_types = tuple(self._index_by_type)

    @property
    def size(self) -> int:
        """The total of the models' sizes, in bytes."""
        return sum(predictor.size for predictor in self.predictors)

    @property
    def is_fork_safe(self) -> bool:
        """Whether a forked process can use every model."""
        return all(predictor.is_fork_safe for predictor in self.predictors)

    @property
    def has_network(self) -> bool:
        """Whether any model has a neural network."""
        return any(predictor.card.flops for predictor in self.predictors)

    @property
    def always_scores(self) -> bool:
        """Whether every model has a benign class."""
        return all(predictor.classes.benign is not None for predictor in self.predictors)

    @property
    def caveat(self) -> str:
        """The distinct caveats of the models in use, and which thresholds are not calibrated."""
        predictor_by_type = {
            file_type: self.predictors[index] for file_type, index in self._index_by_type.items()
        }
        caveats = [predictor.card.caveat for predictor in predictor_by_type.values()]
        uncalibrated_types = [
            file_type
            for file_type, predictor in predictor_by_type.items()
            if predictor.classes.benign is not None and predictor.lowest_fpr is None
        ]
        if uncalibrated_types:
            file_types = " and ".join(uncalibrated_types)
            caveats.append(f"The threshold for {file_types} files is not calibrated.")
        return " ".join(dict.fromkeys(caveats))

    def find_index(self, sample: Sample) -> int:
        """Find the model for a sample.

        Args:
            sample: The sample.

        Returns:
            The index of the first model that supports its type, or 0 if none does.
        """
        return self._index_by_type.get(sample.type, 0)

    def select_predictor(self, sample: Sample) -> Predictor:
        """Select the model for a sample.

        Args:
            sample: A sample that some model supports.

        Returns:
            The first model that supports its type.
        """
        return self.predictors[self.find_index(sample)]

    def get_unsupported_reason(self, sample: Sample) -> str | None:
        """Check whether any model supports a sample.

        Args:
            sample: The sample.

        Returns:
            The reason why it is unsupported, or None if it is supported.
        """
        if len(self.predictors) == 1 or not sample.size or sample.type in self._index_by_type:
            return self.select_predictor(sample).get_unsupported_reason(sample)
        file_types = format_list(self.file_types)
        return f"type {sample.type}: the models were trained on {file_types} files only"

    def compute_thresholds(self, fpr: float | None = None) -> Thresholds:
        """Compute the threshold of each model.

        Args:
            fpr: The false-positive rate, or None for each model's own. It does not apply to a
                model that is not calibrated, or to one that an earlier model replaces.

        Returns:
            The thresholds.

        Raises:
            ModelError: If `fpr` applies to no model, or a calibrated one cannot resolve it.
        """
        if fpr is None or len(self.predictors) == 1:
            return tuple(predictor.threshold(fpr) for predictor in self.predictors)
        validate_fpr(fpr)
        used_indices = sorted(set(self._index_by_type.values()))
        indices = [index for index in used_indices if self.predictors[index].lowest_fpr]
        thresholds = list(self.compute_thresholds())
        for index in indices or used_indices:
            predictor = self.predictors[index]
            try:
                thresholds[index] = predictor.threshold(fpr)
            except ModelError as error:
                raise ModelError(f"model {predictor.name}: ", error) from error
        return tuple(thresholds)

    def create_reader(self, **options: Unpack[ReadOptions]) -> SampleReader:
        """Create a reader, which reads sandbox reports only if some model renders them.

        Args:
            **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

        Returns:
            The reader.

        Raises:
            ModelError: If `input` is `ember`, and a model needs more than a record holds.
        """
        reading_predictor = self.predictors[0]
        for predictor in self.predictors:
            predictor.require_input_format(options.get("input"))
            if uses_sandbox_reports(predictor.manifest.renderer):
                reading_predictor = predictor
        return reading_predictor.create_reader(**options)
