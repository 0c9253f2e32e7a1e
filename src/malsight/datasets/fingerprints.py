"""Fuzzy hashes, under which near-duplicates have a small distance."""

import numpy as np
from scipy.fft import dctn

from malsight.arrays import Pixels
from malsight.datasets.tlsh import compute_tlsh
from malsight.images.grid import resize_plane
from malsight.samples import Sample
from malsight.samples.records import RecordSample

_MIN_SET_BITS = 65


def compute_fingerprint(sample: Sample) -> str:
    """Compute a sample's fuzzy hash.

    Args:
        sample: A file, an image or a record.

    Returns:
        `T1` and a TLSH, or for an image `P1` and a perceptual hash. Empty if the sample is too
        short or too uniform.
    """
    if sample.image is not None:
        return _compute_perceptual_hash(sample.image)
    if isinstance(sample, RecordSample):
        return sample.tlsh
    return compute_tlsh(sample.unpadded)


def _compute_perceptual_hash(image: Pixels) -> str:
    """Return 256 bits: whether each of the lowest frequencies exceeds their median."""
    grayscale = np.mean([resize_plane(channel, 64, "bicubic") for channel in image], axis=0)
    coefficients = dctn(grayscale, norm="ortho")[:16, :16].round(6)
    bits = coefficients > np.median(coefficients)
    # A flat or striped image sets few bits, and would match every other such image.
    if bits.sum() < _MIN_SET_BITS:
        return ""
    return "P1" + np.packbits(bits).tobytes().hex().upper()
