"""Artificial rabbits optimization (Wang et al., 2022), with all points updated at once."""

import numpy as np

from malsight.arrays import Floats, Mask
from malsight.training.optimizers.interface import OptimizerConfig, Proposals


def compute_energy(step: int, step_count: int, uniform: Floats) -> Floats:
    """Compute the energy factor, which selects between the two moves.

    Args:
        step: The iteration, from 1.
        step_count: The number of iterations.
        uniform: A random number in (0, 1] for each point.

    Returns:
        For each point, a value above 1 for detour foraging, and otherwise for random hiding.
    """
    return np.asarray(4 * (1 - step / step_count) * np.log(1 / uniform))


def compute_running_length(step: int, step_count: int, uniform: Floats) -> Floats:
    """Compute the step size.

    Args:
        step: The iteration, from 1.
        step_count: The number of iterations.
        uniform: A random number in (0, 1] for each point.

    Returns:
        A signed length for each point.
    """
    amplitude = np.e - np.exp(((step - 1) / step_count) ** 2)
    return np.asarray(amplitude * np.sin(2 * np.pi * uniform))


def apply_detour_foraging(
    points: Floats, partners: Floats, lengths: Floats, uniform: Floats, normal: Floats
) -> Floats:
    """Apply the exploration move.

    Args:
        points: The population.
        partners: Another point for each.
        lengths: The running length along each axis, or 0.
        uniform: A random number in (0, 1] for each point.
        normal: A standard normal number for each point.

    Returns:
        Points near `partners`.
    """
    perturbation = np.round(0.5 * (0.05 + uniform)) * normal
    return np.asarray(partners + lengths * (points - partners) + perturbation)


def apply_random_hiding(
    points: Floats,
    axis_mask: Mask,
    step: int,
    step_count: int,
    lengths: Floats,
    uniform: Floats,
    normal: Floats,
) -> Floats:
    """Apply the exploitation move.

    Args:
        points: The population.
        axis_mask: For each point, the one axis along which its burrow is displaced.
        step: The iteration, from 1.
        step_count: The number of iterations.
        lengths: The running length along each axis, or 0.
        uniform: A random number in (0, 1] for each point.
        normal: A standard normal number for each point.

    Returns:
        The points, moved towards their burrows.
    """
    hiding_factor = (step_count - step + 1) / step_count * normal
    burrows = points + np.where(axis_mask, hiding_factor * points, 0)
    return np.asarray(points + lengths * (uniform * burrows - points))


def run_aro(config: OptimizerConfig) -> Proposals:
    """Run artificial rabbits optimization. A point moves only if that lowers its error.

    Args:
        config: The optimizer's inputs.

    Yields:
        The candidates of each iteration.
    """
    points = config.sample_initial_population()
    errors = yield points
    step = 0
    while True:
        step += 1
        candidates = _propose_candidates(config, points, step)
        candidate_errors = yield candidates
        points = np.where((candidate_errors < errors)[:, None], candidates, points)
        errors = np.fmin(candidate_errors, errors)


def _propose_candidates(config: OptimizerConfig, points: Floats, step: int) -> Floats:
    rng = config.rng
    size = config.population
    step_count = config.iterations
    uniform = 1 - rng.random((5, size, 1))
    normal = rng.standard_normal((2, size, 1))
    axis_ranks = rng.random(points.shape).argsort(axis=1)
    is_moving_axis = axis_ranks < np.ceil(uniform[1] * config.dimensions)
    lengths = np.where(is_moving_axis, compute_running_length(step, step_count, uniform[0]), 0)
    partners = points[(np.arange(size) + rng.integers(1, size, size)) % size]
    axis_mask = np.arange(config.dimensions) == rng.integers(config.dimensions, size=(size, 1))
    candidates = np.where(
        compute_energy(step, step_count, uniform[2]) > 1,
        apply_detour_foraging(points, partners, lengths, uniform[3], normal[0]),
        apply_random_hiding(points, axis_mask, step, step_count, lengths, uniform[4], normal[1]),
    )
    is_outside = (candidates < 0) | (candidates > 1)
    return np.where(is_outside, rng.random(candidates.shape), candidates)
