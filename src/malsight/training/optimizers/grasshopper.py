"""The grasshopper optimization algorithm (Saremi et al., 2017), and the HRT-Net paper's IGOA."""

import numpy as np

from malsight.arrays import Floats
from malsight.training.optimizers.interface import OptimizerConfig, Proposals

# The range of the papers' coefficient c.
_MAX_STEP_SIZE = 1.0
_MIN_STEP_SIZE = 1e-4
_HALF_CUBE_SIDE = 0.5


def move_swarm(points: Floats, target: Floats, step_size: float) -> Floats:
    """Move each point to the target, displaced by the social forces of all the others.

    One force is below 0.01 c², so among hundreds of features this alone rarely flips one.

    Args:
        points: The population.
        target: The best point so far.
        step_size: The coefficient c.

    Returns:
        The new points, which may lie outside the cube.
    """
    differences = points[None] - points[:, None]
    distances = np.linalg.norm(differences, axis=2, keepdims=True)
    forces = _compute_social_force(2 + distances % 2) * differences / np.maximum(distances, 1e-300)
    return np.asarray(step_size * (step_size * _HALF_CUBE_SIDE * forces).sum(axis=1) + target)


def compute_goa_step_size(progress: float) -> float:
    """Compute GOA's coefficient c.

    Args:
        progress: The fraction of the search that is done.

    Returns:
        A value that decreases linearly.
    """
    return _MAX_STEP_SIZE - progress * (_MAX_STEP_SIZE - _MIN_STEP_SIZE)


def compute_igoa_step_size(progress: float, random_factor: float) -> float:
    """Compute IGOA's coefficient c.

    Args:
        progress: The fraction of the search that is done.
        random_factor: The paper's b, which is near 1.

    Returns:
        A value that decreases quickly at first.
    """
    exponent = 1 / (1 + 10 * progress)
    return float(random_factor * _MIN_STEP_SIZE * (_MAX_STEP_SIZE / _MIN_STEP_SIZE) ** exponent)


def compute_mutation_probability(progress: float) -> float:
    """Compute the probability of IGOA's mutation.

    Args:
        progress: The fraction of the search that is done.

    Returns:
        A value that increases linearly.
    """
    return 0.2 + 0.5 * progress


def apply_triangular_mutation(vertices: Floats, errors: Floats) -> Floats:
    """Apply IGOA's mutation.

    Args:
        vertices: Triples of points.
        errors: Their errors.

    Returns:
        The centroid of each triple, moved towards the vertices with the lower errors.
    """
    # A failed vertex gets all the weight, which is the limit as its error grows.
    is_failed = np.isinf(errors)
    weights = np.where(is_failed.any(axis=1, keepdims=True), is_failed, np.abs(errors)) + 1e-300
    weights /= weights.sum(axis=1, keepdims=True)
    gains = np.roll(weights, -1, axis=1) - weights
    edges = vertices - np.roll(vertices, -1, axis=1)
    return np.asarray(vertices.mean(axis=1) + (gains[..., None] * edges).sum(axis=1))


def run_goa(config: OptimizerConfig) -> Proposals:
    """Run the grasshopper optimization algorithm.

    Args:
        config: The optimizer's inputs.

    Returns:
        The generator of populations.
    """
    return _run_swarm(config, is_improved=False)


def run_igoa(config: OptimizerConfig) -> Proposals:
    """Run the improved algorithm, with triangular mutation.

    Args:
        config: The optimizer's inputs.

    Returns:
        The generator of populations.
    """
    return _run_swarm(config, is_improved=True)


def _compute_social_force(distances: Floats) -> Floats:
    return np.asarray(0.5 * np.exp(-distances / 1.5) - np.exp(-distances))


def _run_swarm(config: OptimizerConfig, is_improved: bool) -> Proposals:
    points = config.sample_initial_population()
    errors = yield points
    target = points[0]
    best_error = np.inf
    iteration = 0
    while True:
        if errors.min() < best_error:
            target = points[errors.argmin()]
            best_error = float(errors.min())
        progress = iteration / config.iterations
        if is_improved:
            points = _step_igoa(config, points, errors, target, progress)
        else:
            points = move_swarm(points, target, compute_goa_step_size(progress))
        points = np.clip(points, 0, 1)
        errors = yield points
        iteration += 1


def _step_igoa(
    config: OptimizerConfig, points: Floats, errors: Floats, target: Floats, progress: float
) -> Floats:
    rng = config.rng
    size = config.population
    moved = move_swarm(points, target, compute_igoa_step_size(progress, rng.uniform(0.9, 1.1)))
    triples = rng.random((size, size)).argsort(axis=1)[:, :3]
    is_mutated = rng.random((size, 1)) < compute_mutation_probability(progress)
    moved = np.where(is_mutated, apply_triangular_mutation(points[triples], errors[triples]), moved)
    # Not in the paper: without noise, the swarm collapses onto its target within a few steps.
    return np.asarray(moved + rng.normal(0, config.noise * (1 - progress), moved.shape))
