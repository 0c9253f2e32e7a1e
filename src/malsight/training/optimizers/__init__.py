"""Black-box optimizers, each of which minimizes a function over the unit cube."""

from malsight.training.optimizers.driver import OPTIMIZERS, SearchHistory, minimize
from malsight.training.optimizers.journal import Journal

__all__ = ["OPTIMIZERS", "Journal", "SearchHistory", "minimize"]
