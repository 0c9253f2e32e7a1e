"""The images of a report, as plain data."""

from collections.abc import Sequence
from typing import NamedTuple


class ReportImage(NamedTuple):
    """A PNG image in a report.

    Attributes:
        description: The alternative text, which is also the caption.
        png: The encoded image.
        width: The display width, in CSS pixels.
        captioned: Whether to show `description` under the image.
        pdf: The same image as a vector graphic, or empty if there is none.
    """

    description: str
    png: bytes
    width: int
    captioned: bool = False
    pdf: bytes = b""


class ImageGroup(NamedTuple):
    """A row of images under a title. A page omits a group that has no images."""

    title: str
    images: Sequence[ReportImage]
