import math

import numpy as np
import pytest

from malsight.errors import CandidateError, RecipeError
from malsight.recipes.searches import OPTIMIZER_NAMES
from malsight.training.optimizers import OPTIMIZERS, Journal, minimize


def compute_sphere(z):
    return (z**2).sum()


def compute_rastrigin(z):
    return (10 + (10.24 * z) ** 2 - 10 * np.cos(2 * np.pi * 10.24 * z)).sum()


def compute_rosenbrock(z):
    x = 4.096 * z + 1
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def find_min_error(evaluate, optimizer, seed):
    rng = np.random.default_rng([seed, 1])
    optimum = 0.5 + rng.choice([-1, 1], 6) * rng.uniform(0.1, 0.35, 6)  # no center, no corner
    options = {"optimizer": optimizer, "budget": 600, "population": 16, "seed": seed}
    return minimize(lambda x: evaluate(np.array(x) - optimum), 6, **options).errors.min()


@pytest.mark.parametrize("evaluate", [compute_sphere, compute_rastrigin, compute_rosenbrock])
def test_paper_optimizers_beat_random_search(evaluate):
    baseline = np.array([find_min_error(evaluate, "random", seed) for seed in range(20)])
    for optimizer in ("genetic", "igoa", "aro"):
        errors = np.array([find_min_error(evaluate, optimizer, seed) for seed in range(20)])
        assert errors.mean() < baseline.mean(), optimizer
        assert (errors < baseline).sum() >= 15, optimizer


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizer_contract(optimizer):
    calls = []

    def evaluate(candidate):
        calls.append(tuple(candidate))
        if candidate[0] == 0:
            raise CandidateError("invalid")
        return math.nan if candidate[1] == 0 else sum(candidate)

    def decode_point(point):
        return (point * 4).astype(int).tolist()

    def run_search(seed):
        options = {"optimizer": optimizer, "budget": 43, "population": 5, "seed": seed}
        return minimize(evaluate, 2, start=np.array([0.9, 0.9]), decode=decode_point, **options)

    history = run_search(1)
    assert history.points.shape == (43, 2)
    assert history.points[0].tolist() == [0.9, 0.9]
    assert 0 <= history.points.min() <= history.points.max() <= 1
    assert history.evaluations == len(calls) == len(set(calls)) < 43
    assert np.array_equal(np.isinf(history.errors), (history.points < 0.25).any(axis=1))
    assert [len(values) for values in history.summarize_iterations().values()] == [9, 9, 9]
    assert np.array_equal(run_search(1).points, history.points)
    assert not np.array_equal(run_search(2).points, history.points)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_interrupted_search_resumes_from_its_journal(optimizer, tmp_path):
    path = tmp_path / "journal"
    calls = []

    def evaluate_then_interrupt(point):
        calls.append(point)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return sum(point)

    options = {"optimizer": optimizer, "budget": 30, "population": 5}
    with pytest.raises(KeyboardInterrupt):
        minimize(evaluate_then_interrupt, 3, journal=Journal(path), **options)
    path.write_text(path.read_text() + '{"candidate": [0.')
    resumed = minimize(evaluate_then_interrupt, 3, journal=Journal(path), **options)
    assert np.array_equal(resumed.points, minimize(sum, 3, **options).points)
    assert len(calls) - 1 == resumed.evaluations == len(Journal(path).trials)


def test_search_with_only_failures_reports_the_cause():
    with pytest.raises(RecipeError, match="division by zero"):
        minimize(lambda _: 1 / 0, 1, optimizer="aro", budget=8, population=4)


def test_recipes_accept_exactly_the_implemented_optimizers():
    assert tuple(OPTIMIZERS) == OPTIMIZER_NAMES
