"""The `[search]` table, and the mapping from the unit cube to settings."""

import math
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from malsight.errors import RecipeError
from malsight.recipes.encoders import BlockChannels
from malsight.recipes.settings import Count, Proportion, Rate, SettingsTable
from malsight.text import format_list

OPTIMIZER_NAMES = ("genetic", "igoa", "goa", "aro", "random", "tpe")
_MIN_POPULATION = 4


def validate_optimizer(optimizer: str, population: int, budget: int) -> None:
    """Validate the settings of an optimizer.

    Args:
        optimizer: Its name.
        population: The number of candidates in one iteration.
        budget: The total number of trials.

    Raises:
        RecipeError: If the name is unknown, or the population or the budget is too small.
    """
    if optimizer not in OPTIMIZER_NAMES:
        raise RecipeError(
            f"search.optimizer '{optimizer}' is not one of {format_list(OPTIMIZER_NAMES)}"
        )
    if population < _MIN_POPULATION:
        raise RecipeError(f"search.population must be at least {_MIN_POPULATION}")
    if budget < population:
        raise RecipeError(f"search.budget {budget} is below one population of {population}")


class SearchRange(SettingsTable, frozen=True):
    """The values that one setting may take. They are integers if both ends are."""

    key: str
    low: int | float
    high: int | float
    start: int | float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"the range of {self.key} is empty: low must be below high")
        if self.log and self.low <= 0:
            raise ValueError(f"the range of {self.key} is logarithmic, so low must be above 0")
        if self.start is not None and not self.low <= self.start <= self.high:
            raise ValueError(f"the start of {self.key} lies outside its range")

    @property
    def start_coordinate(self) -> float:
        """The coordinate of `start` from 0 to 1, or the middle if there is no `start`."""
        if self.start is None:
            return 0.5
        low = self._apply_scale(self.low)
        high = self._apply_scale(self.high)
        return (self._apply_scale(self.start) - low) / (high - low)

    def decode_coordinate(self, coordinate: float) -> int | float:
        """Convert a coordinate to a value of the setting.

        Args:
            coordinate: From 0 for `low` to 1 for `high`.

        Returns:
            An integer, or a float of four significant digits, so that close points share a trial.
        """
        low = self._apply_scale(self.low)
        high = self._apply_scale(self.high)
        value = low + coordinate * (high - low)
        if self.log:
            value = math.exp(value)
        if isinstance(self.low, int) and isinstance(self.high, int):
            return round(value)
        return min(max(float(f"{value:.4g}"), self.low), self.high)

    def _apply_scale(self, value: float) -> float:
        return math.log(value) if self.log else value


class ArchitectureSettings(SettingsTable, frozen=True):
    """A candidate for the channels of each block, and the name of its shape."""

    shape: str
    channels: BlockChannels


class SearchSettings(SettingsTable, frozen=True):
    """The `[search]` table."""

    optimizer: str = "none"
    population: Count = 10
    budget: Count = 100
    noise: Proportion = 0.2
    in_training: bool = False
    select_features: bool = False
    ranges: tuple[SearchRange, ...] = ()
    architectures: tuple[ArchitectureSettings, ...] = ()
    architecture_settings: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    samples: Annotated[int, Meta(ge=10)] = 5000
    validation: Rate = 0.2

    def __post_init__(self) -> None:
        if self.optimizer != "none":
            validate_optimizer(self.optimizer, self.population, self.budget)
            if not (self.ranges or self.select_features or self.architectures):
                raise RecipeError("search.ranges is empty, so there is nothing to search")
        if self.select_features and self.ranges:
            raise RecipeError("search.select_features and search.ranges exclude each other")

    @property
    def runs_in_training(self) -> bool:
        """Whether every fit runs the search, and not only `tune`."""
        return self.in_training and self.optimizer != "none"

    @property
    def start_point(self) -> list[float]:
        """The point of the unit cube at which each range has its `start`."""
        return [search_range.start_coordinate for search_range in self.ranges]

    def decode_point(self, point: Iterable[float]) -> dict[str, int | float]:
        """Convert a point of the unit cube to settings.

        Args:
            point: One coordinate for each of `ranges`.

        Returns:
            The value of each range, by its key.
        """
        return {
            search_range.key: search_range.decode_coordinate(float(coordinate))
            for search_range, coordinate in zip(self.ranges, point, strict=True)
        }
