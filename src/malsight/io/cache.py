"""The location of the user's cache."""

import os
from pathlib import Path


def get_cache_root() -> Path:
    """Locate the directory of downloaded models and of training workspaces.

    Returns:
        `MALSIGHT_CACHE` if it is set, and otherwise the platform's directory. It may not exist.
    """
    from platformdirs import user_cache_path

    return Path(os.environ.get("MALSIGHT_CACHE") or user_cache_path("malsight"))
