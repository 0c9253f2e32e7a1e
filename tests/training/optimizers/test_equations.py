"""Each optimizer's equations, against cases that are calculated from its paper."""

import math

import numpy as np
import pytest

from malsight.training.optimizers import aro, genetic, grasshopper
from malsight.training.optimizers.interface import OptimizerConfig


def build_config(population, dimensions=3, iterations=20, start=None, noise=0.2):
    return OptimizerConfig(
        dimensions, population, iterations, np.random.default_rng(0), start, noise
    )


def test_blend_reaches_alpha_beyond_each_parent():
    children = genetic.blend_parents(
        np.array([0.6] * 3), np.array([0.2] * 3), np.array([0, 0.5, 1])
    )
    assert children == pytest.approx([0.14, 0.4, 0.66])


def test_tournament_selects_the_lowest_error():
    entrants = np.array([[0, 2, 3, 4], [0, 1, 2, 4]])
    assert genetic.select_tournament_winners(
        np.array([0.5, 0.1, 0.9, 0.3, math.inf]), entrants
    ).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("stale_generations", "progress", "window", "rate", "deviation"),
    [
        (0, 0, (0, 1), 0.25, 0.16),
        (3, 1, (0, 1), 0.25, 0.05),
        (4, 0, (0.4, 1), 0.3375, 0.16 * 1.2 * 0.6),
        (8, 0.5, (0.62, 0.98), 0.3375, 0.105 * 1.2 * 0.36),
        (40, 1, (0.71, 0.89), 0.3375, 0.05 * 1.2 * 0.18),
    ],
)
def test_stagnation_narrows_the_window_and_raises_mutation(
    stale_generations, progress, window, rate, deviation
):
    mutation = genetic.compute_mutation_parameters(np.array([0.8]), stale_generations, progress)
    assert (*mutation.low, *mutation.high) == pytest.approx(window)
    assert mutation.rate == pytest.approx(rate)
    assert mutation.deviation == pytest.approx(deviation)


def test_best_point_survives_and_stagnation_samples_near_it():
    start = np.array([0.9, 0.9, 0.9])
    search = genetic.run_genetic_algorithm(build_config(16, start=start))
    points = next(search)
    assert np.abs(points[1:8] - start).max() < 0.4
    for _ in range(17):
        points = search.send(np.array([0.0, *[1.0] * 15]))
        assert points[0].tolist() == start.tolist()
    assert points[:-2].min() >= 0.81 - 1e-9
    assert points[-1].min() < 0.81


def test_social_force_attracts_two_points():
    # They are 0.5 apart, which maps to 2.5, along the direction (0.6, 0.8).
    force = 0.5 * math.exp(-2.5 / 1.5) - math.exp(-2.5)
    assert force == pytest.approx(0.012353, abs=1e-6)
    moved = grasshopper.move_swarm(
        np.array([[0, 0], [0.3, 0.4]]), np.array([0.5, 0.5]), step_size=0.5
    )
    displacement = 0.5 * 0.5 * 0.5 * force * np.array([0.6, 0.8])
    assert moved == pytest.approx(np.array([0.5 + displacement, 0.5 - displacement]))


def test_grasshopper_schedules():
    assert [
        grasshopper.compute_goa_step_size(progress) for progress in (0, 0.5, 1)
    ] == pytest.approx([1, 0.50005, 1e-4])
    assert [
        grasshopper.compute_igoa_step_size(progress, 1) for progress in (0, 0.1, 0.3)
    ] == pytest.approx([1, 1e-2, 1e-3])
    assert [
        grasshopper.compute_mutation_probability(progress) for progress in (0, 1)
    ] == pytest.approx([0.2, 0.7])


@pytest.mark.parametrize(
    ("errors", "expected"),
    [([0.1, 0.1, 0.2], 0.4 - 0.25 * 0.6 - 0.25 * 0.9), ([0, 0, 0], 0.4), ([0, 0, math.inf], -1.1)],
)
def test_triangular_mutation_moves_away_from_error(errors, expected):
    moved = grasshopper.apply_triangular_mutation(
        np.array([[[0.0], [0.3], [0.9]]]), np.array([errors], float)
    )
    assert moved[0, 0] == pytest.approx(expected)


def test_aro_equations():
    assert aro.compute_energy(25, 100, np.array([1 / math.e])) == pytest.approx([3])
    assert aro.compute_running_length(1, 100, np.array([0.25])) == pytest.approx([math.e - 1])
    assert aro.compute_running_length(51, 100, np.array([0.75])) == pytest.approx(
        [math.exp(0.25) - math.e]
    )
    point = np.array([0.2, 0.4])
    partner = np.array([0.6, 0.8])
    lengths = np.array([0.5, 0])
    assert aro.apply_detour_foraging(
        point, partner, lengths, np.array([0.9]), np.array([0.1])
    ) == pytest.approx([0.4, 0.8])
    assert aro.apply_detour_foraging(
        point, partner, lengths, np.array([0.96]), np.array([0.1])
    ) == pytest.approx([0.5, 0.9])
    # H = 0.5 * 2, so the burrow is at (0.4, 0.4), and three quarters of it at 0.3.
    hidden = aro.apply_random_hiding(
        point, np.array([True, False]), 6, 10, lengths, np.array([0.75]), np.array([2.0])
    )
    assert hidden == pytest.approx([0.25, 0.4])
