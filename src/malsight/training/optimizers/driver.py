"""Run any optimizer within a budget, and record its history."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from malsight.arrays import Floats
from malsight.errors import RecipeError
from malsight.parallel import Workers
from malsight.progress import show_progress_bar
from malsight.recipes.searches import validate_optimizer
from malsight.training.optimizers.aro import run_aro
from malsight.training.optimizers.baselines import run_random_search, run_tpe
from malsight.training.optimizers.genetic import run_genetic_algorithm
from malsight.training.optimizers.grasshopper import run_goa, run_igoa
from malsight.training.optimizers.interface import OptimizerConfig, Proposals
from malsight.training.optimizers.journal import Journal, Trial

OPTIMIZERS: dict[str, Callable[[OptimizerConfig], Proposals]] = {
    "genetic": run_genetic_algorithm,
    "igoa": run_igoa,
    "goa": run_goa,
    "aro": run_aro,
    "random": run_random_search,
    "tpe": run_tpe,
}


@dataclass(frozen=True)
class SearchHistory:
    """Every trial of a search, in order.

    Attributes:
        points: The point of each trial.
        errors: Its error, which is infinite if it failed.
        seconds: Its duration, with its portion of the optimizer's own time.
        evaluations: The number of distinct candidates. The other trials came from the cache.
        population: The number of trials in one iteration.
    """

    points: Floats
    errors: Floats
    seconds: Floats
    evaluations: int
    population: int

    @property
    def best_point(self) -> Floats:
        """The first point with the lowest error."""
        return np.asarray(self.points[self.errors.argmin()])

    def summarize_iterations(self) -> dict[str, Floats]:
        """Summarize each iteration.

        Returns:
            `best`, the lowest error so far; `diversity`, the points' mean distance from their
            median; and `seconds`.
        """
        starts = np.arange(0, len(self.errors), self.population)
        diversity = [
            np.abs(points - np.median(points, axis=0)).mean()
            for points in np.split(self.points, starts[1:])
        ]
        return {
            "best": np.minimum.accumulate(np.minimum.reduceat(self.errors, starts)),
            "diversity": np.array(diversity),
            "seconds": np.add.reduceat(self.seconds, starts),
        }


def minimize(
    objective: Callable[[Any], float],
    dimensions: int,
    *,
    optimizer: str,
    budget: int,
    population: int,
    seed: int = 0,
    start: Floats | None = None,
    noise: float = 0.2,
    decode: Callable[[Floats], object] = np.ndarray.tolist,
    journal: Journal | None = None,
    workers: Workers | None = None,
) -> SearchHistory:
    """Minimize a function over the unit cube.

    Args:
        objective: Returns a candidate's error, and is called once for each distinct candidate. It
            may raise `CandidateError`, which scores worst.
        dimensions: The number of coordinates of a point.
        optimizer: A key of `OPTIMIZERS`.
        budget: The exact number of trials.
        population: The number of trials in one iteration.
        seed: The seed of every random choice.
        start: The first point to try, if any.
        noise: The standard deviation of IGOA's added noise.
        decode: Converts a point to a candidate, of JSON types.
        journal: The record of earlier trials, to which new ones are added.
        workers: Where candidates are evaluated.

    Returns:
        Every trial.

    Raises:
        RecipeError: If the optimizer's settings are invalid, or every candidate fails.
    """
    validate_optimizer(optimizer, population, budget)
    journal = journal or Journal()
    workers = workers or Workers()
    iteration_count = (budget - 1) // population
    rng = np.random.default_rng(seed)
    config = OptimizerConfig(dimensions, population, iteration_count, rng, start, noise)
    proposals = OPTIMIZERS[optimizer](config)
    points: list[Floats] = []
    errors: list[float] = []
    seconds: list[float] = []
    seen_keys: set[str] = set()

    def measure_candidate(candidate: object) -> Trial:
        return {"error": float(objective(candidate))}

    batch = next(proposals)
    proposal_seconds = 0.0
    with show_progress_bar(f"Searching with {optimizer}", budget, log_steps=True) as advance:
        while True:
            batch_points = batch[: budget - len(points)]
            candidates = [decode(point) for point in batch_points]
            trials = journal.run_trials(measure_candidate, candidates, workers)
            for point, trial in zip(batch_points, trials, strict=True):
                key = json.dumps(trial["candidate"])
                trial_seconds = 0 if key in seen_keys else trial["seconds"]
                points.append(point.copy())
                errors.append(trial["error"])
                seconds.append(proposal_seconds / len(batch) + trial_seconds)
                seen_keys.add(key)
                advance()
            if len(points) == budget:
                break
            start_time = time.perf_counter()
            batch = proposals.send(np.array(errors[-len(batch) :]))
            proposal_seconds = time.perf_counter() - start_time
    if np.isinf(errors).all():
        raise RecipeError(f"every candidate of the search failed; the last: {trial.get('failure')}")
    return SearchHistory(
        np.array(points), np.array(errors), np.array(seconds), len(seen_keys), population
    )
