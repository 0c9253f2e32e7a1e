"""A real Ray cluster of two nodes, on loopback."""

import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from builders import TINY_SETTINGS, create_class_directories
from services import RAY_ENVIRONMENT, find_free_port, run_ray_cluster

import malsight
from malsight.errors import DataError
from malsight.parallel import open_workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")

TREES = {"trees": 20, "forest_trees": 10, "family_trees": 10, "cross_fit": 0}
SEARCH = {
    "search.optimizer": "genetic",
    "search.population": 4,
    "search.budget": 8,
    "search.ranges": '[{key="head.trees", low=1, high=30}]',
}


@pytest.fixture(scope="module")
def cluster(bucket_url):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in RAY_ENVIRONMENT.items():
            patch.setenv(name, value)
        with run_ray_cluster() as running:
            yield running


@pytest.fixture(scope="module")
def cluster_workers(cluster):
    """Joined once, so that the nodes' workers import torch once."""
    with open_workers(cluster.address) as workers:
        yield workers


def test_the_command_gives_the_local_results(cluster, labels, model_file):
    arguments = ["scan", "alpha", "benign", "missing", "--model", model_file, "--format=jsonl"]
    local, remote = (
        subprocess.run(
            [sys.executable, "-m", "malsight", *arguments, *ray_options],
            cwd=labels.parent,
            capture_output=True,
        )
        for ray_options in ([], ["--ray", cluster.address])
    )
    assert len(local.stdout.splitlines()) == 81
    assert remote.returncode == 1
    assert remote.stdout == local.stdout
    assert len(remote.stderr.splitlines()) == 2, remote.stderr


@pytest.mark.parametrize("ending", ["os._exit(1)", "os.abort()"])
def test_a_process_that_ray_ends_does_not_say_malicious(ending, tmp_path):
    script = f"import os, malsight.cli.app as app; app.run = lambda _: {ending}; app.main()"
    command = [sys.executable, "-c", script, "scan", "--ray=auto"]
    process = subprocess.run(command, capture_output=True, cwd=tmp_path)
    assert process.returncode == 2
    assert b"cluster was lost" in process.stderr


@pytest.mark.parametrize(
    "address", ["nonsense", f"127.0.0.1:{find_free_port()}"], ids=["nonsense", "closed"]
)
def test_a_cluster_that_is_unreachable_is_an_error(cli, labels, address):
    outcome = cli("scan", labels, "--ray", address)
    assert outcome.code == 2
    assert outcome.out == ""
    assert "cannot join the Ray cluster" in outcome.err


def test_both_nodes_work_and_errors_are_raised(cluster_workers):
    def get_node_cache(_):
        time.sleep(0.3)
        return os.environ["MALSIGHT_CACHE"]

    def raise_error(_):
        raise DataError("row 7")

    assert len(set(cluster_workers.map_large(get_node_cache, range(16)))) == 2
    with pytest.raises(DataError, match=r"^row 7$"):
        list(cluster_workers.map(raise_error, [0]))


def test_nodes_share_a_bucket(cluster_workers, cluster, bucket_url, labels, model, tmp_path):
    assert list(model.scan_many(bucket_url, ray=cluster.address)) == list(
        model.scan_many(bucket_url)
    )

    def render_images(root, name, ray):
        renderings = malsight.render_files(
            f"{root}/beta", tmp_path / name, model.manifest.renderer, ray=ray
        )
        return [rendering.picture.read_bytes() for rendering in renderings]

    local_images = render_images(labels.parent, "local", None)
    assert len(local_images) == 20
    assert render_images(bucket_url, "cluster", cluster.address) == local_images
    local = malsight.train(labels, settings=TREES)
    remote = malsight.train(f"{bucket_url}/labels.csv", settings=TREES, ray=cluster.address)
    assert remote.name == local.name


@pytest.mark.parametrize(("recipe", "settings"), [("atlas", TREES), ("grayscale", TINY_SETTINGS)])
def test_folds_give_the_local_figures(cluster_workers, cluster, labels, tmp_path, recipe, settings):
    def evaluate_scores(ray):
        path = tmp_path / "p.csv"
        malsight.evaluate(
            labels, recipe=recipe, settings=settings, folds=2, predictions=path, ray=ray
        )
        return [float(line.split(",")[6]) for line in path.read_text().splitlines()[1:]]

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # as on a node: sums in a network round by the number of thread_count
    try:
        assert evaluate_scores(cluster.address) == evaluate_scores(None)
    finally:
        torch.set_num_threads(thread_count)
    assert cluster.get_cache_directory(0).exists() or cluster.get_cache_directory(1).exists()
    assert not [
        *cluster.get_cache_directory(0).glob("*"),
        *cluster.get_cache_directory(1).glob("*"),
    ]


def test_trials_give_the_local_search(cluster_workers, cluster, labels, tmp_path):
    local, remote = (
        malsight.tune(labels, tmp_path / "t.toml", settings=TREES | SEARCH, ray=ray)
        for ray in (None, cluster.address)
    )
    assert local["evaluations"] > 3
    assert remote == local


def test_killing_a_node_mid_scan_loses_and_repeats_nothing(
    cluster_workers, cluster, model, tmp_path
):
    create_class_directories(tmp_path / "0", sample_count=50)
    for copy in range(1, 40):
        shutil.copytree(tmp_path / "0", tmp_path / str(copy), copy_function=os.link)
    results = []
    for result in model.scan_many(tmp_path, ray=cluster.address):
        results.append(result)
        if len(results) == 1000:
            cluster.kill_node(cluster.nodes[1])
    assert len(results) == 4000
    assert results == list(model.scan_many(tmp_path))
