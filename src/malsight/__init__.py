"""Detect malware, and name its family, from images of a file's bytes.

| To | Use |
| --- | --- |
| Scan | `load`, `Model`, `Scanner`, `Result` |
| Analyze | `explain`, `save_explanation`, `render_files`, `view`, `index`, `similar`, `cluster` |
| Train | `train`, `calibrate`, `tune`, `load_recipe` |
| Measure | `audit`, `evaluate`, `compare`, `reproduce` |
| Serve | `serve` |

A mistake raises a `MalsightError`, but a file that a scan cannot read returns a result.

Example:
    >>> import malsight
    >>> malsight.load().scan("setup.exe").verdict
    'undetected'
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from malsight.errors import DataError as DataError
from malsight.errors import MalsightError as MalsightError
from malsight.errors import ModelError as ModelError
from malsight.errors import RecipeError as RecipeError
from malsight.errors import SampleError as SampleError
from malsight.errors import build_missing_extra_error as _missing_extra
from malsight.version import __version__ as __version__

if TYPE_CHECKING:
    from malsight.analysis.explain.explanation import Explanation as Explanation
    from malsight.analysis.explain.explanation import explain as explain
    from malsight.analysis.explain.explanation_report import save_explanation as save_explanation
    from malsight.analysis.rendering import render_files as render_files
    from malsight.analysis.similarity.clustering import cluster as cluster
    from malsight.analysis.similarity.index import Index as Index
    from malsight.analysis.similarity.index import load_index as load_index
    from malsight.analysis.similarity.search import index as index
    from malsight.analysis.similarity.search import similar as similar
    from malsight.analysis.views import view as view
    from malsight.evaluation.audit import audit as audit
    from malsight.evaluation.compare import compare as compare
    from malsight.evaluation.documents import Audit as Audit
    from malsight.evaluation.documents import Comparison as Comparison
    from malsight.evaluation.documents import Evaluation as Evaluation
    from malsight.evaluation.documents import Tuning as Tuning
    from malsight.evaluation.evaluate import evaluate as evaluate
    from malsight.evaluation.tune import tune as tune
    from malsight.papers.documents import Reproduction as Reproduction
    from malsight.papers.reproduce import reproduce as reproduce
    from malsight.recipes import Recipe as Recipe
    from malsight.recipes import load_recipe as load_recipe
    from malsight.result import Result as Result
    from malsight.scanning.model import Model as Model
    from malsight.scanning.model import load as load
    from malsight.scanning.scanner import Scanner as Scanner
    from malsight.server.serve import serve as serve
    from malsight.training.calibrate import calibrate as calibrate
    from malsight.training.networks.attention import FrequencyAttention as FrequencyAttention
    from malsight.training.train import train as train

# Each name is imported on first use, so that scanning never loads torch.
_MODULES = {
    "analysis.similarity.clustering": "cluster",
    "analysis.explain.explanation": "Explanation explain",
    "analysis.similarity.index": "Index load_index",
    "analysis.explain.explanation_report": "save_explanation",
    "analysis.similarity.search": "index similar",
    "analysis.views": "view",
    "evaluation.audit": "audit",
    "evaluation.compare": "compare",
    "evaluation.documents": "Audit Comparison Evaluation Tuning",
    "papers.documents": "Reproduction",
    "evaluation.evaluate": "evaluate",
    "papers.reproduce": "reproduce",
    "evaluation.tune": "tune",
    "training.calibrate": "calibrate",
    "recipes": "Recipe load_recipe",
    "analysis.rendering": "render_files",
    "result": "Result",
    "scanning.model": "Model load",
    "scanning.scanner": "Scanner",
    "server.serve": "serve",
    "training.networks.attention": "FrequencyAttention",
    "training.train": "train",
}
_MODULES_BY_NAME = {name: module for module, names in _MODULES.items() for name in names.split()}
# The names that need an extra: that extra, and a package that shows whether it is installed.
_EXTRAS = {
    **dict.fromkeys(("audit", "compare", "evaluate", "train", "tune"), ("learn", "sklearn")),
    "reproduce": ("train", "torch"),
    "FrequencyAttention": ("train", "torch"),
    "serve": ("serve", "fastapi"),
}
_ERRORS = ["DataError", "MalsightError", "ModelError", "RecipeError", "SampleError"]


def _list_public_names() -> list[str]:
    """Return the names whose extra is installed. `help` and `import *` would fail on others."""
    usable = (
        name for name in _MODULES_BY_NAME if name not in _EXTRAS or find_spec(_EXTRAS[name][1])
    )
    return sorted([*usable, *_ERRORS, "__version__"])


def _import_name(name: str) -> object:
    if name == "__all__":
        return _list_public_names()
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'malsight' has no attribute '{name}'")
    try:
        return getattr(import_module(f"malsight.{_MODULES_BY_NAME[name]}"), name)
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        raise _missing_extra(name, _EXTRAS[name][0], error) from error


if not TYPE_CHECKING:  # a visible __getattr__ would hide mistyped names from type checkers
    __getattr__, __dir__ = _import_name, _list_public_names
