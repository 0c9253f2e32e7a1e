"""Import the functions that a recipe names as `package.module:function`."""

import hashlib
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from malsight.errors import RecipeError


def import_function(name: str) -> Callable[..., Any]:
    """Import a function.

    Args:
        name: `package.module:function`.

    Returns:
        The function.

    Raises:
        RecipeError: If the module cannot be imported, or lacks the function.
    """
    module_name, _, function_name = name.partition(":")
    try:
        function: Callable[..., Any] = getattr(import_module(module_name), function_name)
    except Exception as error:  # the module is the user's own code
        raise RecipeError(f"cannot load {name}: ", error) from error
    return function


def hash_function_source(name: str) -> str:
    """Hash the source file of a function, so that no stale cache entry is reused.

    Args:
        name: `package.module:function`.

    Returns:
        Sixteen hexadecimal digits.

    Raises:
        RecipeError: If the function cannot be imported.
    """
    import_function(name)
    module_name = name.partition(":")[0]
    source_path = getattr(sys.modules[module_name], "__file__", None)
    source = Path(source_path).read_bytes() if source_path else b""
    return hashlib.sha256(source).hexdigest()[:16]
