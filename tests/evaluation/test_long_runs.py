"""Tests of what a long comparison or search needs: early errors, core limits and progress."""

import logging
import os

import joblib
import numpy as np
import pytest
from builders import TINY_SETTINGS

import malsight
from malsight import progress
from malsight.datasets import load_label_set
from malsight.errors import RecipeError
from malsight.evaluation import experiment
from malsight.evaluation.compare import build_variants
from malsight.parallel import count_cores
from malsight.reporting import charts
from malsight.training.cores import open_training_workers
from malsight.training.optimizers.driver import minimize


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"encoder.weights": "missing.pt"}, "grayscale: .*missing.pt is not a file"),
        ({"encoder.name": "vgg16", "encoder.pretrained": False}, "grayscale: .*GB of memory"),
    ],
)
def test_a_later_recipe_fails_before_the_first_trains(
    labels, monkeypatch, settings, expected_message
):
    fits = []
    monkeypatch.setattr(experiment, "fit_model", lambda *arguments: fits.append(arguments))
    if "memory" in expected_message:
        memory = type("Memory", (), {"available": 1 << 20})
        monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    scoped_settings = {f"grayscale:{key}": value for key, value in settings.items()}
    with pytest.raises(RecipeError, match=expected_message):
        malsight.compare(
            labels, recipes=["atlas", "grayscale"], settings=scoped_settings, quick=True, folds=2
        )
    assert fits == []


def test_a_scoped_setting_overrides_a_shared_one_in_its_recipe_only(labels):
    settings = {"grayscale:epochs": 3, "training.epochs": 7, "grayscale:renderer.size": 16}
    recipes = ["atlas", "grayscale"]
    atlas, grayscale = build_variants(load_label_set(labels), recipes, {}, settings, quick=False)
    assert atlas.recipe.training.epochs == 7
    assert grayscale.recipe.training.epochs == 3
    assert grayscale.recipe.renderer.size == 16


def test_a_setting_for_an_absent_recipe_is_an_error(cli, labels):
    outcome = cli("compare", labels, "--recipe", "atlas", "--set", "grayscale:epochs=3")
    assert "--set grayscale:epochs=3 names no recipe of the comparison" in outcome.err


def test_jobs_limits_every_library_until_the_run_ends():
    import torch

    def read_limits():
        return count_cores(), joblib.cpu_count(), torch.get_num_threads()

    original_limits = read_limits()
    original_environment = dict(os.environ)
    with open_training_workers(None, 1, "cpu"):
        assert read_limits() == (1, 1, 1)
    assert read_limits() == original_limits
    assert dict(os.environ) == original_environment


@pytest.mark.parametrize(
    "arguments",
    [
        ["compare"],
        ["evaluate"],
        ["train", "-o", "model.malsight"],
        ["tune", "-o", "tuned.toml", "--recipe", "vgg-aro"],
        ["reproduce", "-o", "out", "fbam"],
    ],
)
def test_each_training_command_passes_jobs_on(cli, labels, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*arguments, labels, "--jobs", 1, "--ray", "local")
    assert "--jobs is for one machine" in outcome.err


def test_a_network_is_compared_on_one_core(labels):
    settings = {f"grayscale:{key}": value for key, value in TINY_SETTINGS.items()}
    settings["grayscale:training.epochs"] = 1
    comparison = malsight.compare(
        labels, recipes=["grayscale"], settings=settings, test_size=0.3, jobs=1
    )
    assert comparison.models[0].name == "grayscale"


@pytest.mark.parametrize(("interval", "expected_counts"), [(3600, [1, 4]), (0, [1, 2, 3, 4])])
def test_a_search_logs_progress_without_a_terminal(caplog, monkeypatch, interval, expected_counts):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", interval)
    with caplog.at_level(logging.INFO, "malsight"):
        minimize(sum, 2, optimizer="random", budget=4, population=4)
    assert caplog.messages == [f"Searching with random: {count} of 4" for count in expected_counts]


def test_the_legend_of_nine_lines_is_outside_the_axes(monkeypatch):
    monkeypatch.setattr(charts, "_render_chart", lambda axes: axes)
    series = {f"{'long name ' * 6}{index}": (np.arange(3), np.arange(3)) for index in range(9)}
    axes = charts.draw_line_chart("Title", "x", "y", series)
    figure = axes.get_figure()
    figure.draw_without_rendering()
    legend_box = figure.legends[0].get_window_extent()
    assert not legend_box.overlaps(axes.get_tightbbox())
    assert legend_box.width <= figure.bbox.width
