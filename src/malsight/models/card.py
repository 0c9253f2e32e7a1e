"""A model's card: its training data, its measurements and its limits."""

from msgspec import Struct


class ModelCard(Struct, frozen=True, kw_only=True):
    """Counts and figures only. People share models, so it names no path, user or sample.

    The field names are keys in the model file.

    Attributes:
        builtin_benign: How many of the benign programs that ship with malsight it trained on.
        int8: Whether the network's convolutions are in 8-bit integers.
        calibration: Where the benign scores came from, as the end of a sentence.
        outcome: Its detections and false positives on the held-out samples, in one sentence.
        caveat: The line that ends each scan's summary.
    """

    made_by: str
    data: str = ""
    classes: dict[str, int]
    types: dict[str, int]
    groups: int
    builtin_benign: int = 0
    seed: int
    parameters: int
    flops: int
    int8: bool = False
    calibration: str = ""
    measured: dict[str, float] = {}
    outcome: str = ""
    caveat: str
    limits: tuple[str, ...] = ()
