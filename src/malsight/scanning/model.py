"""The model that users hold: a predictor with methods that scan files."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Unpack, override

from malsight.io.files import PathLike
from malsight.models import ModelRouter, ModelSources, Predictor, load_router
from malsight.models.bundle import ModelBundle
from malsight.result import Result
from malsight.samples import DEFAULT_TIMEOUT_SECONDS, ReadOptions, SampleSource
from malsight.scanning.scanner import Scanner


class Model(Predictor):
    """A trained renderer, encoder and head, with thresholds. Many threads may share one.

    Get one from `load`, `train` or `calibrate`. It may hold several models, as `ember2024` does.
    Then the first that supports a sample's type scores it, and `card`, `manifest` and `threshold`
    are those of the first.

    Attributes:
        name: The recipe's name and a checksum of weights and thresholds, as results give it.
            The names of several models are joined with `+`.
        models: Each single model, in their order of precedence.
        card: What the model was trained on, what was measured, and its limits.
        manifest: Its renderer's settings, classes and supported file types.
        path: The file that it was loaded from or last saved to, if any.

    Example:
        >>> malsight.load().scan("setup.exe").verdict
        'undetected'
    """

    def __init__(
        self, bundle: ModelBundle, path: Path | None = None, fallbacks: Sequence[Predictor] = ()
    ) -> None:
        super().__init__(bundle, path)
        self._predictors: tuple[Predictor, ...] = ()
        if fallbacks:
            self._predictors = (Predictor(bundle, path), *fallbacks)
            self.name = ModelRouter(self._predictors).name

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.bundle, None, self._predictors[1:])

    @override
    def list_predictors(self) -> tuple[Predictor, ...]:
        return self._predictors or (self,)

    @property
    def models(self) -> list[Model]:
        """Each single model, in their order of precedence."""
        return [load(predictor) for predictor in self.list_predictors()]

    def scan(
        self, sample: SampleSource, *, fpr: float | None = None, **options: Unpack[ReadOptions]
    ) -> Result:
        """Scan one file.

        Args:
            sample: The file's path, or its bytes.
            fpr: The false-positive rate, as a fraction. By default, the model's own.
            **options: How to read it: `input`, `sandbox`, `max_size` and `password`.

        Returns:
            The worst of the file's result and its members', under the file's own path and hash.

        Example:
            >>> malsight.load().scan(b"plain text").verdict
            'unsupported'
        """
        return self._default_scanner.scan(sample, fpr=fpr, **options)

    def scan_many(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        fpr: float | None = None,
        exclude: Iterable[str] = (),
        jobs: int | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        ray: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Iterator[Result]:
        """Scan files and directories.

        Args:
            paths: Files and directories.
            fpr: The false-positive rate, as a fraction. By default, the model's own.
            exclude: Glob patterns for names and paths to skip.
            jobs: The number of worker processes. By default, one for each core.
            timeout: The maximum number of seconds for one sample.
            ray: The address of a Ray cluster to scan on.
            **options: How to read the files: `input`, `sandbox`, `max_size` and `password`.

        Returns:
            An iterator over the result of each file and of each member, in a stable order.

        Example:
            >>> {result.verdict for result in malsight.load().scan_many("downloads")}
            {'undetected'}
        """
        scanner = self._create_scanner(fpr=fpr, jobs=jobs, timeout=timeout, ray=ray, **options)
        return scanner.scan_many(paths, exclude=exclude)

    def scan_stream(
        self,
        stream: IO[bytes],
        *,
        fpr: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        **options: Unpack[ReadOptions],
    ) -> Iterator[Result]:
        """Scan the one file that a stream holds.

        Args:
            stream: A binary file object, which is read to its end.
            fpr: The false-positive rate, as a fraction. By default, the model's own.
            timeout: The maximum number of seconds for reading it, and for each sample.
            **options: How to read it: `input`, `sandbox`, `max_size` and `password`.

        Returns:
            An iterator over the results of the file, under the path `-`, and of its members.

        Example:
            >>> with open("setup.exe", "rb") as file:
            ...     [result.path for result in malsight.load().scan_stream(file)]
            ['-']
        """
        return self._create_scanner(fpr=fpr, timeout=timeout, **options).scan_stream(stream)

    @cached_property
    def _default_scanner(self) -> Scanner:
        return self._create_scanner()

    def _create_scanner(self, **options: Any) -> Scanner:
        # With its own predictors, so that no reference cycle keeps this model's workers alive.
        predictors = [Predictor(predictor.bundle) for predictor in self.list_predictors()]
        return Scanner(predictors, **options)


def load(path: ModelSources = None, *, device: str | None = None) -> Model:
    """Open a model.

    Args:
        path: A model's file, a LightGBM text model, `ember2024`, `builtin`, an `hf://` URL, or a
            model that is already open; or a list of those, of which the first that supports a
            sample's type scores it. By default, the built-in one.
        device: Where its network runs: `cpu`, `cuda` or `cuda:N`. By default, `cpu`.

    Returns:
        The model.

    Raises:
        ModelError: The file cannot be downloaded or used, or the device is not available.

    Example:
        >>> malsight.load().manifest.types
        ('pe',)
    """
    first, *fallbacks = load_router(path, device=device).predictors
    if isinstance(path, Model) and path.list_predictors() == (first, *fallbacks):
        return path
    model = Model(first.bundle, first.path, fallbacks)
    for predictor in (model, model.list_predictors()[0]):
        predictor.training_fingerprints = first.training_fingerprints
    return model
