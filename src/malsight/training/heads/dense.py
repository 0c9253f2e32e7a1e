"""Train the `dense` head, which is the last layer of its network."""

import time
from dataclasses import dataclass
from statistics import median

from malsight.arrays import Ints
from malsight.datasets.splits import Split
from malsight.datasets.targets import build_first_stage_targets
from malsight.datasets.workspace import compute_recipe_key
from malsight.errors import CandidateError
from malsight.models.heads import DenseHead
from malsight.progress import log_status, suppress_logs, track_progress
from malsight.recipes import Recipe
from malsight.recipes.loading import with_settings
from malsight.text import parse_pairs
from malsight.training.context import FitContext
from malsight.training.encoders import fit_renderer, select_verification_rows
from malsight.training.heads.trainer import FittedHead, Trainer, verify_export
from malsight.training.networks.build import compute_network_cost
from malsight.training.networks.export import export_graph
from malsight.training.networks.trained import TrainedNetwork, train_network
from malsight.training.optimizers import Journal
from malsight.training.optimizers.journal import Trial
from malsight.training.searching import (
    SearchResult,
    SettingValues,
    search_settings,
    subsample_search_rows,
)

_LATENCY_REPEATS = 7


class DenseTrainer(Trainer):
    """Trains a network end to end. Every trial of its search trains another."""

    shares_encoder = False

    def fit(self, context: FitContext, recipe: Recipe, split: Split) -> FittedHead:
        """Search if the recipe asks for it, then train and export the network."""
        search_result = SearchResult()
        if recipe.search.runs_in_training:
            search_result = self.search(context, recipe, split.train)
        trained = _train_candidate(context, with_settings(recipe, search_result.settings), split)
        network = trained.network
        shape = trained.renderer.shape
        head = DenseHead(
            network.dense.weight.numpy(force=True), network.dense.bias.numpy(force=True)
        )
        encoder = export_graph(network.encoder, shape)
        cost = compute_network_cost(network, shape)
        fitted = FittedHead(trained, encoder, head, cost, search_result)
        rows = select_verification_rows(split.validation)
        expected = trained.run_module(network, rows).double().softmax(1).numpy()
        verify_export(expected, fitted.predict_items(rows))
        return fitted

    def search(self, context: FitContext, recipe: Recipe, rows: Ints) -> SearchResult:
        """Find the best architecture, and then the best settings for it."""
        search = recipe.search
        split = context.splitter.split_validation(rows, search.validation, context.seed)
        split = subsample_search_rows(context, search, split)
        journal_path = context.workspace.get_path(
            "journal", compute_recipe_key(recipe), split, context.seed
        )
        journal = Journal(journal_path)
        runner = _TrialRunner(context, recipe, split)
        trials = runner.run_architectures(journal)
        architecture = _select_architecture(trials)
        if not search.ranges:
            return SearchResult(architecture, architectures=trials)

        def evaluate_settings(settings: SettingValues) -> float:
            _, error_rate = runner.run_trial(architecture | settings)
            return error_rate

        result = search_settings(context, search, evaluate_settings, journal)
        settings = architecture | result.settings
        return SearchResult(settings, history=result.history, architectures=trials)


@dataclass(frozen=True)
class _TrialRunner:
    """Trains the candidates of one search."""

    context: FitContext
    recipe: Recipe
    split: Split

    def run_trial(self, settings: SettingValues) -> tuple[TrainedNetwork, float]:
        """Train with `settings`, and return the network and its validation error rate."""
        search_recipe = with_settings(self.recipe, parse_pairs(self.recipe.search.settings))
        with suppress_logs():
            candidate = with_settings(search_recipe, settings)
            trained = _train_candidate(self.context, candidate, self.split)
        trained.discard_checkpoint()
        best_epoch = min(trained.history, key=lambda epoch: epoch["validation_loss"])
        accuracy = best_epoch["validation_accuracy"]
        log_status(f"{settings}: validation accuracy {accuracy:.3f}")
        return trained, 1 - accuracy

    def run_architectures(self, journal: Journal) -> list[Trial]:
        """Return a trial for each of `search.architectures`, with the name of its shape."""
        architectures = self.recipe.search.architectures
        candidates = [
            {"encoder.channels": list(architecture.channels)} for architecture in architectures
        ]
        workers = self.context.workspace.workers
        trials = journal.run_trials(self._measure_architecture, candidates, workers)
        trials = track_progress(trials, "Architectures", len(candidates))
        return [
            trial | {"shape": architecture.shape}
            for trial, architecture in zip(trials, architectures, strict=True)
        ]

    def _measure_architecture(self, architecture: SettingValues) -> Trial:
        search = self.recipe.search
        start_settings = search.decode_point(search.start_point)
        trained, error_rate = self.run_trial(
            {**start_settings, **parse_pairs(search.architecture_settings), **architecture}
        )
        cost = compute_network_cost(trained.network, trained.renderer.shape)
        return {
            "error": error_rate,
            "parameters": cost.parameters,
            "latency_ms": _measure_latency_ms(trained),
        }


def _select_architecture(trials: list[Trial]) -> SettingValues:
    """Return the candidate with the lowest error, and of equal ones the smallest."""
    if not trials:
        return {}
    best_trial = min(trials, key=lambda trial: (trial["error"], trial.get("parameters", 0)))
    if "failure" in best_trial:
        raise CandidateError(f"every architecture failed; the first: {best_trial['failure']}")
    return dict(best_trial["candidate"])


def _train_candidate(context: FitContext, recipe: Recipe, split: Split) -> TrainedNetwork:
    renderer = fit_renderer(context, recipe, split.train)
    targets = build_first_stage_targets(context.corpus, split.train)
    return train_network(context, recipe, renderer, split, targets)


def _measure_latency_ms(trained: TrainedNetwork) -> float:
    """Return the median time for one image through the exported encoder."""
    encoder = export_graph(trained.network.encoder, trained.renderer.shape)
    images = trained.images.read_batch([0])
    durations = []
    for _ in range(_LATENCY_REPEATS):
        start_time = time.perf_counter()
        encoder.encode(images)
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations)
