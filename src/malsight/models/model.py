"""Predict with one model."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats
from malsight.errors import ModelError, Parameter, SampleError, format_message
from malsight.io.files import PathLike
from malsight.io.outputs import MODEL, open_output
from malsight.models.bundle import ModelBundle, write_bundles
from malsight.models.screening import create_model_renderer, create_screened_predictor
from malsight.models.thresholds import (
    compute_threshold,
    look_up_preset_threshold,
    require_preset_fpr,
    require_resolvable_fpr,
)
from malsight.models.verdicts import Decisions, decide_verdicts
from malsight.progress import log_warning
from malsight.recipes.renderers import uses_sandbox_reports
from malsight.samples import ReadOptions, Sample, SampleReader, create_reader
from malsight.text import format_list


class Predictor:
    """A trained renderer, encoder and head, with thresholds. Many threads may share one.

    It only predicts. Its subclass `malsight.Model` adds the methods that scan files.

    Attributes:
        bundle: The contents of its file.
        path: The file that it was loaded from or first saved to, if any.
    """

    def __init__(self, bundle: ModelBundle, path: Path | None = None) -> None:
        self.bundle = bundle
        self.path = path
        self.manifest = bundle.manifest
        self.card = bundle.card
        self.classes = bundle.manifest.classes
        self.renderer = create_model_renderer(bundle.manifest.renderer, bundle.head)
        self._screened_predictor = create_screened_predictor(self.renderer, bundle.head)
        self.training_fingerprints: dict[str, str] | None = None
        """Each training sample's fingerprint by its digest, if this process trained the model."""

    def __repr__(self) -> str:
        predictors = self.list_predictors()
        file_types = [name for predictor in predictors for name in predictor.manifest.types]
        return f"<Model {self.name} for {format_list(dict.fromkeys(file_types))} files>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bundle,)

    def list_predictors(self) -> tuple[Predictor, ...]:
        """List the single models that this one stands for.

        Returns:
            This model alone. A subclass may add models for other file types.
        """
        return (self,)

    def save(self, path: PathLike) -> None:
        """Write the model's file.

        Args:
            path: A new name, or a model to replace. A failure leaves that one intact.

        Raises:
            MalsightError: If `path` is another kind of file, or cannot be written.

        Example:
            >>> malsight.load().save("copy.malsight")
        """
        with open_output(path, MODEL) as file:
            write_bundles([predictor.bundle for predictor in self.list_predictors()], file)
        if self.path is None:  # its digests stay beside the first file
            self.path = Path(path).absolute()

    def threshold(self, fpr: float | None = None) -> float | None:
        """Look up the threshold for a false-positive rate.

        Args:
            fpr: The false-positive rate, as a fraction. By default, the model's own.

        Returns:
            The score above which a sample is malicious, or None if the model has no benign class.

        Raises:
            ModelError: If the model has too few benign scores for `fpr`, or none.

        Example:
            >>> model = malsight.load()
            >>> model.threshold(0.05) < model.threshold(0.001)
            True
        """
        if self.classes.benign is None:
            if fpr is not None:
                raise ModelError(
                    Parameter("fpr"), " needs a model with a benign class; this one only classifies"
                )
            return None
        if fpr is None:
            return self.compute_threshold(self.manifest.fpr)
        if len(self.bundle.benign_scores):
            require_resolvable_fpr(fpr, len(self.bundle.benign_scores))
        else:
            require_preset_fpr(fpr, self.lowest_fpr)
        return self.compute_threshold(fpr)

    @property
    def lowest_fpr(self) -> float | None:
        """The lowest false-positive rate that has a threshold, or None if no rate has one."""
        if len(self.bundle.benign_scores):
            return 1 / len(self.bundle.benign_scores)
        presets = self.bundle.preset_thresholds
        if presets is None or np.isnan(presets[0, 0]):
            return None
        return float(presets[0, 0])

    def compute_threshold(self, fpr: float) -> float:
        """Compute the threshold of a model with a benign class, without checking the rate.

        Args:
            fpr: The false-positive rate. One that is too low to resolve counts as the lowest.

        Returns:
            The highest of the thresholds from the benign scores, each floor and the presets.
        """
        score_sets = (self.bundle.benign_scores, *self.bundle.floor_scores)
        thresholds = [compute_threshold(scores, fpr) for scores in score_sets if len(scores)]
        if self.bundle.preset_thresholds is not None:
            thresholds.append(look_up_preset_threshold(self.bundle.preset_thresholds, fpr))
        return max(thresholds)

    @cached_property
    def weights_checksum(self) -> int:
        """A checksum of the encoder and the head. Calibration does not change it."""
        checksum = zlib.crc32(self.bundle.encoder.onnx)
        for array in self.bundle.head.get_arrays().values():
            checksum = zlib.crc32(array.tobytes(), checksum)
        return checksum

    @cached_property
    def name(self) -> str:
        """The recipe's name and a checksum of weights and thresholds, as each result gives it."""
        bundle = self.bundle
        calibration = np.hstack([bundle.benign_scores, self.manifest.fpr, *bundle.floor_scores])
        checksum = zlib.crc32(calibration.tobytes(), self.weights_checksum)
        if bundle.preset_thresholds is not None:
            checksum = zlib.crc32(bundle.preset_thresholds.tobytes(), checksum)
        return f"{self.manifest.name}-{checksum:08x}"

    @property
    def size(self) -> int:
        """The size of the encoder and the head, in bytes before compression."""
        arrays = self.bundle.head.get_arrays().values()
        return len(self.bundle.encoder.onnx) + sum(array.nbytes for array in arrays)

    @property
    def is_fork_safe(self) -> bool:
        """Whether a forked process can use the model, which it cannot on CUDA."""
        return self.bundle.encoder.device == "cpu"

    @property
    def embedding_size(self) -> int:
        """The number of elements in the vectors that `embed` returns."""
        return len(self._embed_features(np.zeros((1, self.bundle.encoder.width), np.float32)))

    def render(self, samples: Sequence[Sample]) -> NDArray[Any]:
        """Render samples with the model's renderer.

        Args:
            samples: Samples that the model supports.

        Returns:
            Their images, stacked.
        """
        return self.renderer.render_batch(samples)

    def predict_samples(self, samples: Sequence[Sample], threshold: float | None) -> Floats:
        """Render samples and predict them. A program that the screen clears is parsed no further.

        Args:
            samples: Samples that the model supports.
            threshold: If given, a sample that scores no more than this may get any family.

        Returns:
            The result of `predict_probabilities` for their images.
        """
        if self._screened_predictor is None or threshold is None:
            return self.predict_probabilities(self.render(samples), threshold)
        output_count = len(self.classes.outputs)
        return self._screened_predictor.predict_samples(samples, threshold, output_count)

    def predict_probabilities(self, images: NDArray[Any], threshold: float | None = None) -> Floats:
        """Predict probabilities. Those of an image do not depend on the others in its batch.

        Args:
            images: A batch from `render`.
            threshold: If given, an image that scores no more than this may get any family.

        Returns:
            For each image, the probability of each of `classes.outputs`.

        Raises:
            SampleError: If a probability is not finite.
        """
        features = self.bundle.encoder.encode(images)
        if threshold is None:
            probabilities = self.bundle.head.predict_probabilities(features)
        else:
            probabilities = self.bundle.head.predict_with_threshold(features, threshold)
        if not np.isfinite(probabilities).all():
            raise SampleError("the model's output is not a number")
        return probabilities

    def decide(self, probabilities: Floats, threshold: float | None) -> Decisions:
        """Decide the verdict and the family of each sample.

        Args:
            probabilities: A batch from `predict_probabilities`.
            threshold: A result of `threshold`.

        Returns:
            The decisions.
        """
        return decide_verdicts(
            probabilities, self.classes, threshold, self.manifest.family_confidence
        )

    def embed(self, sample: Sample) -> Floats:
        """Embed a sample.

        Args:
            sample: A sample that the model supports.

        Returns:
            A vector of length 1, whose dot product with another sample's is their similarity.
        """
        return self._embed_features(self.bundle.encoder.encode(self.render([sample])))

    def create_reader(self, **options: Unpack[ReadOptions]) -> SampleReader:
        """Create a reader, which reads sandbox reports only if this model renders them.

        Args:
            **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

        Returns:
            The reader.

        Raises:
            ModelError: If `input` is `ember`, and the model needs more than a record holds.
        """
        self.require_input_format(options.get("input"))
        if options.get("sandbox") and not uses_sandbox_reports(self.manifest.renderer):
            log_warning("the model was trained without sandbox reports, so they are not used")
            options["sandbox"] = None
        return create_reader(**options)

    def require_input_format(self, input_format: str | None) -> None:
        """Check that the model can score what an input format holds.

        Args:
            input_format: The value of `input`.

        Raises:
            ModelError: If it is `ember`, and the model needs more than a record holds.
        """
        if input_format == "ember" and not self.renderer.supports_records:
            raise ModelError(
                "this model needs a file's bytes, which a record lacks: ",
                Parameter("input", "ember"),
                " needs a model that was trained on records",
            )

    def get_unsupported_reason(self, sample: Sample) -> str | None:
        """Check whether the model supports a sample.

        Args:
            sample: The sample.

        Returns:
            The reason why it is unsupported, or None if it is supported.
        """
        file_types = self.manifest.types
        if not sample.size:
            return "empty"
        if sample.type in file_types:
            return None
        if file_types == ("picture",):
            return format_message(
                "the model takes pictures only (", Parameter("input", "picture"), ")"
            )
        return f"type {sample.type}: the model was trained on {format_list(file_types)} files only"

    def _embed_features(self, features: Features) -> Floats:
        """Embed a batch of one row of features."""
        assert self.bundle.projection is not None
        probabilities = self.bundle.head.predict_probabilities(features)
        return self.bundle.projection.embed(features[0], probabilities[0], self.classes)
