"""Download model files from the Hugging Face Hub, once. A cached file needs no network."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from malsight.errors import MalsightError, ModelError
from malsight.io.cache import get_cache_root
from malsight.progress import log_status

HUB_URL_PREFIX = "hf://"
MAX_DOWNLOAD_SIZE = 2 << 30

_METADATA_TIMEOUT_SECONDS = 30
# No component starts with a dot, so that none can lead out of the cache.
_COMPONENT = r"\w[\w.+-]*"
_URL_PATTERN = re.compile(
    rf"{HUB_URL_PREFIX}({_COMPONENT}/{_COMPONENT})(?:@({_COMPONENT}))?((?:/{_COMPONENT})+)",
    re.ASCII,
)
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")


class HubFile(NamedTuple):
    """A file in a model repository.

    Attributes:
        repository: `OWNER/REPO`.
        filename: Its path in the repository.
        revision: A commit, branch or tag, or None for the branch `main`.
        sha256: The hash that it must have, if that is known in advance.
    """

    repository: str
    filename: str
    revision: str | None = None
    sha256: str | None = None

    @property
    def cache_path(self) -> Path:
        """Where it is kept. A user without network access may copy it there."""
        revision = self.revision or "main"
        return get_cache_root() / "models" / self.repository / revision / self.filename


def parse_hub_url(url: str) -> HubFile:
    """Parse `hf://OWNER/REPO/FILE` or `hf://OWNER/REPO@REVISION/FILE`.

    Args:
        url: The URL.

    Returns:
        The file.

    Raises:
        ModelError: If `url` has another form.
    """
    match = _URL_PATTERN.fullmatch(url)
    if not match:
        raise ModelError(f"model {url}: expected hf://OWNER/REPO/FILE or hf://OWNER/REPO@REV/FILE")
    repository, revision, filename = match.groups()
    return HubFile(repository, filename.removeprefix("/"), revision)


def fetch_files(files: Sequence[HubFile]) -> list[Path]:
    """Download the files that are not in the cache, and verify every hash that is known.

    Args:
        files: The files.

    Returns:
        The path of each in the cache.

    Raises:
        ModelError: If a download fails, or a file has another hash. The message says how to
            fetch the missing files by hand.
    """
    for file in files:
        path = file.cache_path
        try:
            if not path.exists():
                _download_file(file, files)
            elif mismatch := _describe_hash_mismatch(path, file.sha256):
                raise ModelError(f"model {path}: {mismatch}; delete it to download it again")
        except OSError as error:
            raise ModelError(
                f"cannot use the cache {path.parent}: ", error, "; set MALSIGHT_CACHE"
            ) from error
    return [file.cache_path for file in files]


def _download_file(file: HubFile, requested_files: Sequence[HubFile]) -> None:
    """Move `file` into the cache only after it is complete and verified."""
    from tempfile import TemporaryDirectory

    path = file.cache_path
    get_cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    log_status(f"Downloading {file.filename} from {file.repository}")
    with TemporaryDirectory(dir=path.parent, prefix=".download-") as directory:
        try:
            downloaded_path = _transfer_file(file, directory)
        except Exception as error:  # the errors of the Hub's client have no common base class
            raise _build_download_error(file, requested_files, error) from error
        downloaded_path.replace(path)


def _transfer_file(file: HubFile, directory: str) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download

    # Without a network, this fails after one attempt, where `hf_hub_download` would retry.
    metadata = get_hf_file_metadata(_build_download_url(file), timeout=_METADATA_TIMEOUT_SECONDS)
    if (metadata.size or 0) > MAX_DOWNLOAD_SIZE:
        raise ModelError(f"it is larger than the limit of {MAX_DOWNLOAD_SIZE:,} bytes")
    expected_sha256 = file.sha256
    if expected_sha256 is None and _SHA256_PATTERN.fullmatch(metadata.etag or ""):
        expected_sha256 = metadata.etag  # the ETag of a large file is its SHA-256
    path = Path(
        hf_hub_download(file.repository, file.filename, revision=file.revision, local_dir=directory)
    )
    if mismatch := _describe_hash_mismatch(path, expected_sha256):
        raise ModelError(mismatch)
    return path


def _build_download_url(file: HubFile) -> str:
    from huggingface_hub import hf_hub_url

    return str(hf_hub_url(file.repository, file.filename, revision=file.revision))


def _describe_hash_mismatch(path: Path, expected_sha256: str | None) -> str | None:
    if expected_sha256 is None:
        return None
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    if sha256 == expected_sha256:
        return None
    return f"its SHA-256 is {sha256}, expected {expected_sha256}"


def _build_download_error(
    file: HubFile, requested_files: Sequence[HubFile], error: Exception
) -> MalsightError:
    directory = file.cache_path.parent
    urls = [
        _build_download_url(other) for other in requested_files if not other.cache_path.exists()
    ]
    return ModelError(
        f"cannot download {file.filename} from {file.repository} (",
        error,
        f"). To do it by hand, save {' '.join(urls)} in the directory {directory}",
    )
