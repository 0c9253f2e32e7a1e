"""The genetic algorithm of "A Deep Learning Framework for Three-Dimensional Malware Image
Classification"."""

from typing import NamedTuple

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.training.optimizers.interface import OptimizerConfig, Proposals

_TOURNAMENT_SIZE = 4
_CROSSOVER_RATE = 0.9
_BLEND_ALPHA = 0.15
_MUTATION_RATE = 0.25
_INITIAL_MUTATION_SCALE = 0.16
_FINAL_MUTATION_SCALE = 0.05
_STAGNATION_GENERATIONS = 4
_STAGNATION_RATE_FACTOR = 1.35
_STAGNATION_SCALE_FACTOR = 1.2
_WINDOW_SHRINK_FACTOR = 0.6
_MIN_WINDOW_WIDTH = 0.18
_NEIGHBOR_DEVIATION = 0.1  # of a point "near" another, which the paper does not give


class MutationParameters(NamedTuple):
    """The window that a generation is clipped to, and the rate and size of its mutations."""

    low: Floats
    high: Floats
    rate: float
    deviation: float


def compute_mutation_parameters(
    best_point: Floats, stale_generations: int, progress: float
) -> MutationParameters:
    """Adapt the mutation: stagnation narrows the window, and makes mutations larger and likelier.

    Args:
        best_point: The center of the window.
        stale_generations: The number of generations since the last improvement.
        progress: The fraction of the search that is done.

    Returns:
        The parameters for the next generation.
    """
    shrink_count = stale_generations // _STAGNATION_GENERATIONS
    width = max(_WINDOW_SHRINK_FACTOR**shrink_count, _MIN_WINDOW_WIDTH)
    low = np.clip(best_point - width / 2, 0, 1 - width)
    rate = _MUTATION_RATE
    scale = _INITIAL_MUTATION_SCALE + (_FINAL_MUTATION_SCALE - _INITIAL_MUTATION_SCALE) * progress
    if shrink_count:
        rate *= _STAGNATION_RATE_FACTOR
        scale *= _STAGNATION_SCALE_FACTOR
    return MutationParameters(low, low + width, rate, scale * width)


def select_tournament_winners(errors: Floats, entrants: Ints) -> Ints:
    """Run tournaments.

    Args:
        errors: The error of each individual.
        entrants: One row of individuals' indices for each tournament.

    Returns:
        The entrant with the lowest error in each row.
    """
    winner_columns = errors[entrants].argmin(axis=1)
    return np.take_along_axis(entrants, winner_columns[:, None], axis=1)[:, 0]


def blend_parents(first: Floats, second: Floats, uniform: Floats) -> Floats:
    """Apply the BLX-alpha crossover.

    Args:
        first: One parent of each child.
        second: The other parent.
        uniform: Random numbers from 0 to 1, of the same shape.

    Returns:
        Points between the parents, or up to alpha times their distance beyond them.
    """
    distance = np.abs(first - second)
    offsets = distance * (uniform * (1 + 2 * _BLEND_ALPHA) - _BLEND_ALPHA)
    return np.asarray(np.minimum(first, second) + offsets)


def run_genetic_algorithm(config: OptimizerConfig) -> Proposals:
    """Run the adaptive genetic algorithm.

    Args:
        config: The optimizer's inputs.

    Yields:
        Each generation. After the first, its first point is the best so far.
    """
    rng = config.rng
    points = config.sample_initial_population()
    if config.start is not None:
        neighbors = points[1 : config.population // 2]
        neighbors[:] = np.clip(rng.normal(config.start, _NEIGHBOR_DEVIATION, neighbors.shape), 0, 1)
    errors = yield points
    generation = 0
    stale_generations = 0
    while True:
        best_point = points[errors.argmin()]
        best_error = errors.min()
        progress = generation / max(config.iterations - 1, 1)
        mutation = compute_mutation_parameters(best_point, stale_generations, progress)
        children = _create_children(points, errors, mutation, rng)
        if stale_generations >= _STAGNATION_GENERATIONS:
            deviation = _NEIGHBOR_DEVIATION * (mutation.high - mutation.low)
            children[-2] = np.clip(rng.normal(best_point, deviation), 0, 1)
            children[-1] = rng.random(config.dimensions)
        points = np.vstack([best_point, children])
        errors = yield points
        stale_generations = 0 if errors.min() < best_error else stale_generations + 1
        generation += 1


def _create_children(
    points: Floats, errors: Floats, mutation: MutationParameters, rng: np.random.Generator
) -> Floats:
    """Return one child fewer than there are `points`, by selection, crossover and mutation."""
    child_count = len(points) - 1
    shape = (child_count, points.shape[1])
    entrants = rng.random((2 * child_count, len(points))).argsort(axis=1)[:, :_TOURNAMENT_SIZE]
    first, second = np.split(points[select_tournament_winners(errors, entrants)], 2)
    has_crossover = rng.random((child_count, 1)) < _CROSSOVER_RATE
    children = np.where(has_crossover, blend_parents(first, second, rng.random(shape)), first)
    is_mutated = rng.random(shape) < mutation.rate
    children += np.where(is_mutated, rng.normal(0, mutation.deviation, shape), 0)
    return np.asarray(np.clip(children, mutation.low, mutation.high))
