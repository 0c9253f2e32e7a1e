"""The interface of an optimizer: a function from an `OptimizerConfig` to `Proposals`."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Never

import numpy as np

from malsight.arrays import Floats

type Proposals = Generator[Floats, Floats, Never]
"""An optimizer yields points, one in each row, and is sent their errors. Its caller stops it."""


@dataclass(frozen=True)
class OptimizerConfig:
    """The inputs of an optimizer.

    Attributes:
        dimensions: The number of coordinates of a point.
        population: The number of points in one iteration.
        iterations: The number of populations after the initial one.
        rng: The source of every random choice.
        start: A point to include in the initial population, if any.
        noise: The standard deviation of IGOA's added noise.
    """

    dimensions: int
    population: int
    iterations: int
    rng: np.random.Generator
    start: Floats | None
    noise: float

    def sample_initial_population(self) -> Floats:
        """Sample the initial population.

        Returns:
            Uniformly random points, of which the first is `start` if there is one.
        """
        points = self.rng.random((self.population, self.dimensions))
        if self.start is not None:
            points[0] = self.start
        return points
