"""The part of a model that embeds samples, for `similar` and `cluster`."""

from dataclasses import dataclass

import numpy as np

from malsight.arrays import Features, Floats, Mask
from malsight.models.classes import Classes

_FAMILY_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Projection:
    """Standardized features on their principal axes. A head would merge all families.

    The field names are keys in the model file.

    Attributes:
        centre: The feature vector that projects to the origin.
        axes: One row for each principal axis, with the features' scales multiplied in.
        family_axes: With many families, random axes that reduce their probabilities' dimension.
        compressed: If present and true, the features pass through `compress_features` first.
    """

    centre: Floats
    axes: Floats
    family_axes: Floats | None = None
    compressed: Mask | None = None

    def validate(self, feature_count: int, family_count: int) -> None:
        """Check the arrays, which may come from an untrusted file.

        Args:
            feature_count: The encoder's width.
            family_count: The number of outputs that are not benign.

        Raises:
            ValueError: If an array has another shape, or is not finite.
        """
        arrays = [self.centre, self.axes]
        if self.family_axes is not None:
            if self.family_axes.shape[1:] != (family_count,):
                raise ValueError("the embedding does not fit the classes")
            arrays.append(self.family_axes)
        if self.centre.shape != (feature_count,) or self.axes.shape[1:] != (feature_count,):
            raise ValueError("the embedding does not fit the encoder")
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("the embedding's weights are not all finite")
        if self.compressed is not None and self.compressed.shape != ():
            raise ValueError("the embedding's flag 'compressed' is not a scalar")

    def embed(self, features: Features, probabilities: Floats, classes: Classes) -> Floats:
        """Embed one sample. If the model has families, their probabilities contribute.

        Args:
            features: The sample's features. A missing one contributes nothing.
            probabilities: The probability of each output.
            classes: The model's outputs.

        Returns:
            A `float32` vector of length 1.
        """
        if self.compressed:
            deviations = np.nan_to_num(compress_features(features) - self.centre)
        else:
            deviations = features - self.centre
        vector = _normalize(np.einsum("af,f->a", self.axes, deviations))
        if len(classes.families) > 1:
            votes = _normalize(np.sqrt(probabilities[classes.malicious]))
            if self.family_axes is not None:
                votes = _normalize(self.family_axes @ (votes - votes.min()))
            vector = np.append(vector, _FAMILY_WEIGHT * votes)
        return _normalize(vector).astype(np.float32)


def compress_features(features: Features) -> Floats:
    """Put raw features on a logarithmic scale, so that one large size cannot decide a distance.

    Args:
        features: Floats of any magnitude and sign, with NaN for a missing value.

    Returns:
        Their inverse hyperbolic sine. NaN stays NaN.
    """
    return np.asarray(np.arcsinh(features))


def _normalize(vector: Floats) -> Floats:
    return vector / (float(np.linalg.norm(vector)) or 1.0)
