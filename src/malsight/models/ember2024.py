"""EMBER2024's published models (Joyce et al., 2025): their files, thresholds and cards."""

from typing import NamedTuple

from malsight.models.hub import HubFile

NAME = "ember2024"
CAVEAT = (
    "EMBER2024's models learned from files of 2023 and 2024. They read the whole file, so "
    "appended bytes can move a score."
)

_REPOSITORY = "joyce8/EMBER2024-benchmark-models"
_REVISION = "e5b945dd90e1a1a1ec0cc07b3a17b52e9ba2d0c2"
TRAINING_DATA = (
    f"The training part of EMBER2024 (Joyce et al., 2025). Published as {_REPOSITORY} on the "
    "Hugging Face Hub, under Apache-2.0."
)


class PublishedModel(NamedTuple):
    """One published model. A file with its hash is that model, under any name.

    Attributes:
        file_type: The type of file that it scores.
        sha256: The hash of its file.
        thresholds: Pairs of a false-positive rate and its measured threshold, by ascending rate.
        calibration: Who measured those, and on what, as the end of a sentence.
        outcome: The detection rates at those thresholds.
    """

    file_type: str
    sha256: str
    thresholds: tuple[tuple[float, float], ...] = ()
    calibration: str = ""
    outcome: str = ""

    @property
    def name(self) -> str:
        """The name that selects it alone, such as `ember2024-pdf`."""
        return f"{NAME}-{self.file_type}"

    @property
    def hub_file(self) -> HubFile:
        """Its file, at the pinned revision."""
        filename = f"EMBER2024_{self.file_type.upper()}.model"
        return HubFile(_REPOSITORY, filename, _REVISION, self.sha256)


PUBLISHED_MODELS = (
    PublishedModel(
        "pe",
        "4252027863492ac138785c8c18576f43dad77d00faddc14e8c0072e8db419f99",
        thresholds=((0.001, 0.939), (0.01, 0.580)),
        calibration=(
            "as the project garvit-agarwal-purdue/MalValid measured on 479,987 Win32 and Win64 "
            "test records of late 2024"
        ),
        outcome=(
            "MalValid reports 97.1% detected at 1% false positives (0.580), and 90.1% at 0.1% "
            "(0.939)."
        ),
    ),
    PublishedModel("elf", "8e4072938955ac6020f80bca6cff7c12e97865102d578b3099e2011048eb9c43"),
    PublishedModel("pdf", "a7e30eb883f8918cf28aaa98b6124cf2eb25a98ea3d58f3053a4fb49e24c3161"),
)
