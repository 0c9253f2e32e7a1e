"""Saves the images of many files in one directory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

from malsight.arrays import encode_npy
from malsight.errors import MalsightError, Parameter, RecipeError, SampleError, format_error
from malsight.images import create_renderer
from malsight.io.files import PathLike, remove_abandoned_files, write_file
from malsight.io.outputs import require_local_output
from malsight.models import ModelSource, Predictor, load_predictor
from malsight.models.loading import is_model_source
from malsight.parallel import open_workers
from malsight.parsers.image_files import encode_png
from malsight.recipes import Recipe, load_recipe
from malsight.recipes.renderers import RendererSettings, get_prerendered_image_settings
from malsight.samples import InputFormat, ReadOptions, Sample, create_reader, list_entries

_MAX_STEM_LENGTH = 56


class RenderResult(NamedTuple):
    """An input's `path`, with the path of its image (`picture`) or else an `error`."""

    path: str
    picture: Path | None = None
    error: str | None = None


def render_files(
    paths: PathLike | Iterable[PathLike],
    output: PathLike,
    renderer: ModelSource | Recipe | RendererSettings | Callable[[Sample], bytes],
    *,
    form: Literal["png", "npy"] = "png",
    jobs: int | None = None,
    ray: str | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[RenderResult]:
    """Save an image of each file.

    Args:
        paths: Files and directories.
        output: The output directory. No file in it is overwritten.
        renderer: `view(name)`; a model or a recipe, its file, or its renderer's settings; or any
            function from a sample to a file's bytes.
        form: `png` or `npy`.
        jobs: The number of worker processes. By default, one for each core.
        ray: The address of a Ray cluster to distribute the work over.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Yields:
        Each file's `path`, with the path of its image (`picture`) or else an `error`.

    Raises:
        MalsightError: `output` is not a local directory, or `renderer` does not support `input`.

    Example:
        >>> [r.picture.name for r in malsight.render_files("setup.exe", "images", "atlas")]
        ['setup.exe.png']
    """
    output_directory = require_local_output(output)
    reader = create_reader(**options)
    if output_directory.exists() and not output_directory.is_dir():
        raise MalsightError(f"cannot write into {output_directory}: it is not a directory")
    if callable(renderer):
        encode_sample = renderer
    else:
        encode_sample = _build_encoder(_resolve_settings(renderer), form, reader.input)

    def render_sample(sample: Sample) -> bytes:
        if not sample.data:
            raise SampleError("the file is empty")
        return encode_sample(sample)

    remove_abandoned_files(output_directory)
    entries = list(
        list_entries(paths)
    )  # listed first, since `output` may be inside an input directory
    used_names = {
        Path(entry.path).name.casefold()
        for entry in entries
        if Path(entry.path).parent.resolve() == output_directory.resolve()
    }
    with open_workers(ray, jobs) as workers:
        for path, outcome in reader.map(render_sample, entries, workers):
            if isinstance(outcome, SampleError):
                yield RenderResult(path, error=format_error(outcome))
            else:
                image_path = _save_image(outcome, output_directory, path, form, used_names)
                yield RenderResult(path, image_path)


def _resolve_settings(source: ModelSource | Recipe | RendererSettings) -> RendererSettings:
    if isinstance(source, RendererSettings):
        return source
    if isinstance(source, Predictor):
        return source.manifest.renderer
    if isinstance(source, str | os.PathLike) and is_model_source(source):
        return load_predictor(source).manifest.renderer
    return load_recipe(source).renderer


def _build_encoder(
    settings: RendererSettings, output_format: str, input_format: InputFormat
) -> Callable[[Sample], bytes]:
    effective_settings = (
        get_prerendered_image_settings(settings) if input_format == "picture" else settings
    )
    if effective_settings is None:
        raise RecipeError(
            "this recipe draws a file's bytes, which ",
            Parameter("input", "picture"),
            " does not have",
        )
    renderer = create_renderer(effective_settings)
    encode_pixels = encode_npy if output_format == "npy" else encode_png
    return lambda sample: encode_pixels(renderer.render(sample))


def _save_image(
    data: bytes, output_directory: Path, sample_path: str, extension: str, used_names: set[str]
) -> Path:
    """Write `data` under a unique name based on `sample_path`, and add it to `used_names`."""
    safe_name = re.sub(r"[^\w.+-]", "_", Path(sample_path).name)
    stem = safe_name.lstrip(".-")[:_MAX_STEM_LENGTH] or "sample"
    image_path = output_directory / f"{stem}.{extension}"
    suffix_number = len(used_names)
    while image_path.name.casefold() in used_names or _has_other_content(image_path, data):
        suffix_number += 1
        image_path = output_directory / f"{stem}-{suffix_number}.{extension}"
    used_names.add(image_path.name.casefold())
    write_file(image_path, data)
    return image_path


def _has_other_content(path: Path, data: bytes) -> bool:
    """Return whether `path` exists as anything but a regular file that contains `data`."""
    if path.is_symlink():
        return True
    if not path.exists():
        return False
    return not path.is_file() or path.read_bytes() != data
