"""The definition of one feature: its name, its scale and its description."""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

_INFLECTION = r"\{([^{}|]*)\|([^{}|]*)\}"


class Scale(Enum):
    """The kind of quantity that a feature is. It decides the formatting and the quantization."""

    FLAG = auto()
    """0 or 1."""
    FRACTION = auto()
    """From 0 to 1."""
    SMALL_FRACTION = auto()
    """From 0 to 1, and usually near 0."""
    BYTE = auto()
    """An integer from 0 to 255."""
    ENTROPY = auto()
    """From 0 to 8 bits per byte."""
    COUNT = auto()
    """An integer that is usually below 2**16."""
    SIZE = auto()
    """An integer that is usually below 2**32."""
    ADDRESS = auto()
    """A `SIZE` that is written in hexadecimal."""


class Feature(NamedTuple):
    """One named value of a `FeatureExtractor`.

    Attributes:
        name: Unique within its extractor. Models store it, so it never changes.
        scale: The kind of quantity.
        template: A description whose subject is the file. `{}` is replaced with the value, and
            `{byte|bytes}` with the form that agrees with the value. The template of a flag has
            no `{}`.
        zero_text: The description of the value 0, if `template` would be misleading for it.
    """

    name: str
    scale: Scale
    template: str
    zero_text: str = ""

    def format_value(self, value: float) -> str:
        """Format a value without its description.

        Args:
            value: A value of this feature, or NaN if it is missing.

        Returns:
            Text such as `1,024`, `12.5%` or `yes`.
        """
        if math.isnan(value):
            return "missing"
        match self.scale:
            case Scale.FLAG:
                return "yes" if value else "no"
            case Scale.FRACTION | Scale.SMALL_FRACTION:
                return "under 0.1%" if 0 < value < 0.001 else f"{100 * value:.3g}%"
            case Scale.ENTROPY:
                return f"{value:.1f}"
            case Scale.ADDRESS:
                return f"0x{int(value):X}"
            case _:
                return f"{value:,.0f}"

    def describe_value(self, value: float) -> str:
        """Describe a value in words.

        Args:
            value: A value of this feature, or NaN if it is missing.

        Returns:
            Text such as `imports 1 function that starts programs`.
        """
        if value == 0 and self.zero_text:
            return self.zero_text
        value_text = self.format_value(value)
        template = re.sub(_INFLECTION, r"\1" if value_text == "1" else r"\2", self.template)
        if math.isnan(value):
            return f"{template.replace('{}', 'N')}: not applicable"
        if "{}" in template:
            return template.replace("{}", value_text)
        return f"{template}: {value_text}"
