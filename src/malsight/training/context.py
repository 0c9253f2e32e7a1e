"""The state that all steps of one fit share."""

from dataclasses import dataclass

from malsight.datasets.corpus import Corpus
from malsight.datasets.splits import Splitter
from malsight.datasets.workspace import Workspace
from malsight.errors import build_missing_extra_error
from malsight.models.onnx_runtime import import_onnx_runtime
from malsight.recipes import Recipe


@dataclass(frozen=True)
class FitContext:
    """The corpus and its splitter, the run's directory, the device for networks, and the seed."""

    splitter: Splitter
    workspace: Workspace
    device: str
    seed: int

    @property
    def corpus(self) -> Corpus:
        """The samples that row indices refer to."""
        return self.splitter.corpus


def select_device(name: str, *recipes: Recipe) -> str:
    """Select the training device, and check that the libraries for any network are installed.

    Args:
        name: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        recipes: The recipes to train. Without a network, torch is not imported for the CPU.

    Returns:
        The device's name.

    Raises:
        ModelError: If a recipe has a network, and ONNX Runtime cannot be imported.
        MalsightError: If torch or the device is unavailable.
    """
    if any(recipe.has_network for recipe in recipes):
        import_onnx_runtime()  # otherwise only the export would fail, after all epochs
    elif name in ("auto", "cpu"):
        return "cpu"
    try:
        from malsight.training.networks.device import resolve_device
    except ModuleNotFoundError as error:
        raise build_missing_extra_error(
            "a recipe with a network, or a GPU,", "train", error
        ) from error
    return str(resolve_device(name))
