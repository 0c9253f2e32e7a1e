"""The papers' recipes at full size. Their networks are untrained, which costs the same."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from msgspec import structs
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

import malsight
from benchmarks.commands import write_arbitrary_labels
from benchmarks.measurement import measure_call
from benchmarks.programs import ProgramDirectories, list_files
from malsight.arrays import Pixels
from malsight.datasets import load_label_set
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import create_splitter
from malsight.datasets.targets import build_targets
from malsight.datasets.workspace import open_workspace
from malsight.images import create_renderer
from malsight.models.classes import Classes, HeadOutput
from malsight.models.heads import DenseHead, Head
from malsight.parallel import Workers
from malsight.progress import suppress_logs
from malsight.recipes import Recipe
from malsight.recipes.heads import ClassifierSettings
from malsight.recipes.loading import with_settings
from malsight.recipes.renderers import ByteplotSettings
from malsight.samples import Sample
from malsight.training.context import FitContext
from malsight.training.encoder_training import train_encoder
from malsight.training.heads.classifiers import fit_classifier
from malsight.training.networks.build import build_network
from malsight.training.networks.export import export_graph
from malsight.training.networks.quantization import quantize_encoder

type ScanFunction = Callable[[Path], object]

_FILE_COUNT_BY_RECIPE = {
    "grayscale": 60,
    "hrt-igoa": 60,
    "vgg-aro": 12,
    "fbam": 12,
    "volume-gray": 5,
    "volume-rgb": 5,
}
_HEAD_TRAINING_ROW_COUNT = 200


def benchmark_recipes(programs: ProgramDirectories) -> Iterator[str]:
    """Compare `Model.scan` with a conventional implementation of each recipe."""
    yield "one thread, from a path to a result; Pillow and eager PyTorch against model.scan"
    for name, file_count in _FILE_COUNT_BY_RECIPE.items():
        paths = list_files(programs.typical)[:file_count]
        functions = _build_scan_functions(_load_untrained_recipe(name), paths)
        rounds = []
        for _ in range(3):
            rounds.append([_measure_milliseconds_per_file(scan, paths) for scan in functions])
        baseline, float32, int8 = np.median(rounds, axis=0)
        yield (
            f"{name}: baseline {baseline:.1f} ms, "
            f"float32 {float32:.1f} ms ({baseline / float32:.1f}x), "
            f"int8 {int8:.1f} ms ({baseline / int8:.1f}x)"
        )


def benchmark_loading(programs: ProgramDirectories) -> Iterator[str]:
    """Measure the fraction of an epoch that waits for images, down to the smallest network."""
    with tempfile.TemporaryDirectory() as directory, suppress_logs():
        label_file = write_arbitrary_labels(list_files(programs.typical)[:400], Path(directory))
        splitter = create_splitter(
            read_training_corpus(load_label_set(label_file), Workers()), None
        )
        split = splitter.split_validation(np.arange(len(splitter.corpus)), 0.2, 0)
        targets = build_targets(splitter.corpus, split.train)
        for name, quick in (("grayscale", False), ("volume-gray", True), ("fbam", True)):
            recipe = with_settings(_load_untrained_recipe(name, quick), {"training.epochs": 2})
            with open_workspace(Workers(), "benchmark", name) as workspace:
                context = FitContext(splitter, workspace, "cpu", 0)
                epoch = train_encoder(context, recipe, split, targets).history[-1]
            title = f"{name} --quick" if quick else name
            waiting_fraction = epoch["waiting_seconds"] / epoch["seconds"]
            yield f"{title}: {waiting_fraction:.1%} of {epoch['seconds']:.2f} s"


def benchmark_attention(programs: ProgramDirectories) -> Iterator[str]:
    """Time `fbam`'s renderer, and the overhead of its attention module."""
    renderer = create_renderer(malsight.load_recipe("fbam").renderer)
    paths = [path for path in list_files(programs.typical) if 7e5 < path.stat().st_size < 14e5]
    samples = [Sample(path.read_bytes()) for path in paths[:40]]
    render_seconds = median(measure_call(partial(renderer.render, sample)) for sample in samples)
    yield f"rendering 1 MB: {1e3 * render_seconds:.1f} ms"

    batch = renderer.render(samples[0])[None]
    for name in ("alexnet", "vgg16"):
        functions = []
        for attention in ("none", "fbam"):
            recipe = malsight.load_recipe("fbam", {"encoder.name": name, "attention": attention})
            encoder = build_network(recipe, renderer.shape, 2, seed=0).encoder
            functions.append(partial(export_graph(encoder, renderer.shape).encode, batch))
        rounds = []
        for _ in range(15):
            rounds.append([1e3 * measure_call(function, repeat_count=1) for function in functions])
        baseline, with_attention = np.median(rounds, axis=0)
        overhead = with_attention / baseline - 1
        yield f"{name}: {baseline:.1f} to {with_attention:.1f} ms ({overhead:+.0%})"


def _load_untrained_recipe(name: str, quick: bool = False) -> Recipe:
    recipe = malsight.load_recipe(name, quick=quick)
    if hasattr(recipe.encoder, "pretrained"):
        return with_settings(recipe, {"encoder.pretrained": False})
    return recipe


def _measure_milliseconds_per_file(scan: ScanFunction, paths: list[Path]) -> float:
    seconds = measure_call(lambda: [scan(path) for path in paths], repeat_count=1)
    return 1e3 * seconds / len(paths)


def _build_scan_functions(recipe: Recipe, paths: list[Path]) -> list[ScanFunction]:
    """Return the baseline, and `Model.scan` in float32 and in int8, all with the same network."""
    torch.set_num_threads(1)
    renderer = create_renderer(recipe.renderer)
    network = build_network(recipe, renderer.shape, 2, seed=0).eval()
    graph = export_graph(network.encoder, renderer.shape)
    head: Head = DenseHead(
        network.dense.weight.numpy(force=True), network.dense.bias.numpy(force=True)
    )
    baseline_head: Callable[[Any], object] = network.dense
    if isinstance(recipe.head, ClassifierSettings):
        row_count = _HEAD_TRAINING_ROW_COUNT
        features = np.random.default_rng(0).random((row_count, graph.width), np.float32)
        labels = np.arange(row_count) % 2
        classifier = fit_classifier(recipe.head, features, labels, np.ones(row_count), 2, 0)
        head = classifier.export_head(np.arange(graph.width))
        forest = RandomForestClassifier(recipe.head.trees).fit(features, labels)
        baseline_head = forest.predict_proba

    @torch.inference_mode()
    def scan_with_baseline(path: Path) -> object:
        batch = torch.tensor(_render_with_pillow(recipe, path)[None])
        return baseline_head(network.encoder(batch))

    bundle = malsight.load().bundle
    manifest = structs.replace(
        bundle.manifest,
        renderer=recipe.renderer,
        renderer_version=recipe.renderer.version,
        classes=Classes((HeadOutput("benign"), HeadOutput("malware")), "benign"),
    )
    calibration_images = np.array(
        [renderer.render(Sample(path.read_bytes())) for path in paths[:4]]
    )
    functions: list[ScanFunction] = [scan_with_baseline]
    for encoder in (graph, quantize_encoder(graph, calibration_images)):
        model = malsight.Model(replace(bundle, manifest=manifest, encoder=encoder, head=head))
        functions.append(model.scan)
    return functions


def _render_with_pillow(recipe: Recipe, path: Path) -> Pixels:
    """Resize a byteplot with Pillow. Other images come from malsight's renderer."""
    data = path.read_bytes()
    settings = recipe.renderer
    if not isinstance(settings, ByteplotSettings):
        return create_renderer(settings).render(Sample(data))
    widths = (width for max_kibibytes, width in settings.widths if len(data) < max_kibibytes << 10)
    width = next(widths, settings.widest)
    byteplot = Image.frombytes("L", (width, len(data) // width), data)
    resampling = Image.Resampling[settings.resample.upper()]
    return np.asarray(byteplot.resize((settings.size, settings.size), resampling))[None]
