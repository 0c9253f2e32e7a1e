"""Runs the floor or a peer on one directory. Usage: python peers.py NAME DIRECTORY

Each function imports only what it needs, since its whole process is timed.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path


def _hash_files(paths: list[Path]) -> None:
    import hashlib

    for path in paths:
        hashlib.sha256(path.read_bytes()).hexdigest()


def _hash_zip_members(paths: list[Path]) -> None:
    import hashlib
    import zipfile

    for path in paths:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                hashlib.sha256(archive.read(member)).hexdigest()


def _run_tlsh(paths: list[Path]) -> None:
    import tlsh

    for path in paths:
        tlsh.hash(path.read_bytes())


def _run_magika(paths: list[Path]) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from magika import Magika

    Magika().identify_paths(paths)


def _run_malconv(paths: list[Path]) -> None:
    """Run an untrained network of EMBER's size: 1 MiB of input, 128 gated filters of 500 bytes."""
    import torch
    from torch import nn

    input_size = 1 << 20
    embedding = nn.Embedding(257, 8)
    filters = nn.Conv1d(8, 128, 500, stride=500)
    gates = nn.Conv1d(8, 128, 500, stride=500)
    head = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))
    with torch.inference_mode():
        for path in paths:
            with path.open("rb") as file:
                data = torch.frombuffer(bytearray(file.read(input_size)), dtype=torch.uint8)
            tokens = nn.functional.pad(data.int(), (0, input_size - len(data)), value=256)
            vectors = embedding(tokens).T[None]
            activations = filters(vectors) * gates(vectors).sigmoid()
            head(activations.amax(2))


def _run_ember(paths: list[Path]) -> None:
    from thrember.features import PEFeatureExtractor

    extractor = PEFeatureExtractor()
    for path in paths:
        extractor.raw_features(path.read_bytes())


_PEERS: dict[str, Callable[[list[Path]], None]] = {
    "floor": _hash_files,
    "unzip": _hash_zip_members,
    "tlsh": _run_tlsh,
    "magika": _run_magika,
    "malconv": _run_malconv,
    "ember": _run_ember,
}

if __name__ == "__main__":
    _, peer_name, directory = sys.argv
    _PEERS[peer_name](sorted(Path(directory).iterdir()))
