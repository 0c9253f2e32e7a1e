"""A run's private directory for caches and checkpoints. It remains only after a failed run."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from malsight.errors import MalsightError
from malsight.io.cache import get_cache_root
from malsight.io.files import hold_lock, remove_abandoned_files
from malsight.parallel import Workers
from malsight.recipes import Recipe
from malsight.recipes.functions import hash_function_source
from malsight.version import __version__


def compute_cache_key(*parts: object) -> str:
    """Compute a cache key.

    Args:
        *parts: Settings, arrays or plain data.

    Returns:
        24 hexadecimal digits that change with any part, and with malsight's version.
    """
    encoded = msgspec.json.encode([__version__, *parts], enc_hook=lambda array: array.tolist())
    return hashlib.sha256(encoded).hexdigest()[:24]


def compute_encoder_key(recipe: Recipe) -> str:
    """Return a key of `recipe`'s encoder settings, and of the weights and module that they name."""
    paths = [Path(getattr(recipe.encoder, "weights", ""))]
    module_name, separator, _ = getattr(recipe.encoder, "name", "").partition(":")
    with suppress(ImportError, ValueError):  # building the encoder reports these
        module_spec = find_spec(module_name) if separator else None
        if module_spec and module_spec.origin:
            paths.append(Path(module_spec.origin))
    modification_times = [path.stat().st_mtime_ns for path in paths if path.is_file()]
    return compute_cache_key(recipe.encoder, modification_times)


def compute_recipe_key(recipe: Recipe) -> str:
    """Return a key of `recipe`, and of the files that it names."""
    training = recipe.training
    names = getattr(recipe.renderer, "name", ""), training.solver, training.loss, *training.augment
    checksums = [hash_function_source(name) for name in names if ":" in name]
    return compute_cache_key(recipe, compute_encoder_key(recipe), checksums)


@dataclass(frozen=True)
class Workspace:
    """A run's directory, and the workers that fill it."""

    directory: Path
    workers: Workers

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle on a cluster node as the run's directory there, with that node's workers."""
        return _open_node_workspace, (self.directory.name,)

    def get_path(self, prefix: str, *key: object) -> Path:
        """Name a file in the workspace.

        Args:
            prefix: The start of the file's name.
            *key: Everything that the file's contents depend on.

        Returns:
            The path, which may not exist yet.
        """
        return self.directory / f"{prefix}-{compute_cache_key(*key)}"

    def require_disk_space(self, size: int, description: str) -> None:
        """Check the free disk space.

        Args:
            size: The number of bytes to be written.
            description: A plural noun phrase for them, for the error.

        Raises:
            MalsightError: Fewer than `size` bytes are free.
        """
        free_size = shutil.disk_usage(self.directory).free
        if size > free_size:
            raise MalsightError(
                f"too little disk: {description} need {size / 1e6:,.0f} MB in "
                f"{self.directory.parent}, which has {free_size / 1e6:,.0f} MB free; "
                "set MALSIGHT_CACHE to another directory"
            )


@contextmanager
def open_workspace(workers: Workers, *key: object) -> Iterator[Workspace]:
    """Lock a run's directory, and remove it if the block succeeds.

    Args:
        workers: The run's workers.
        *key: Everything that identifies the run.

    Yields:
        The workspace, with any files that a killed run with the same key left.

    Raises:
        MalsightError: The cache directory is not writable.
    """
    directory = get_cache_root() / f"run-{compute_cache_key(*key)}"
    with _translate_errors():
        get_cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
    wait_message = "the same run is going on in another process; waiting for it to end"
    with hold_lock(directory.with_suffix(".lock"), wait_message):
        _create_private_directory(directory)
        remove_abandoned_files(directory)
        try:
            yield Workspace(directory, workers)
            shutil.rmtree(directory)
            workers.run_on_other_nodes(lambda: _remove_node_workspace(directory.name))
        finally:
            with suppress(OSError):
                directory.rmdir()  # succeeds only if the run failed before it wrote anything


def _open_node_workspace(name: str) -> Workspace:
    directory = get_cache_root() / name
    _create_private_directory(directory)
    return Workspace(directory, Workers())


def _remove_node_workspace(name: str) -> None:
    shutil.rmtree(get_cache_root() / name, ignore_errors=True)


def _create_private_directory(directory: Path) -> None:
    with _translate_errors():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)  # fails on a directory that another user created


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MalsightError(
            f"cannot use the cache {get_cache_root()}: ", error, "; set MALSIGHT_CACHE"
        ) from error
