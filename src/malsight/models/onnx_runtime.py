"""Import and configure ONNX Runtime, which only models with a network need."""

import os
import re
import sys
from types import ModuleType
from typing import Any

from malsight.errors import ModelError, Parameter


def import_onnx_runtime() -> ModuleType:
    """Import ONNX Runtime, with its telemetry disabled.

    Returns:
        The `onnxruntime` module.

    Raises:
        ModelError: If it cannot be imported.
    """
    # ONNX Runtime reports to Microsoft unless this is set before it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        remedy = "install it with pip install onnxruntime"
        if sys.version_info >= (3, 15):
            version = f"{sys.version_info[0]}.{sys.version_info[1]}"
            remedy = f"it has no build for Python {version}, so use Python 3.14"
        raise ModelError(
            "a model with a network needs ONNX Runtime, which cannot be imported (",
            error,
            f"): {remedy}",
        ) from error
    module: ModuleType = onnxruntime
    return module


def create_session(onnx: bytes, device: str) -> Any:
    """Create a single-threaded inference session that can read no other file.

    Args:
        onnx: The serialized graph.
        device: `cpu`, `cuda` or `cuda:N`.

    Returns:
        An `onnxruntime.InferenceSession`.

    Raises:
        ModelError: If ONNX Runtime or `device` is unavailable, or the graph is invalid.
    """
    onnxruntime = import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Worker processes supply the parallelism, and a score must not depend on their number.
    options.intra_op_num_threads = 1
    # A graph may name external files for its weights. No path below the null device exists.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    options.add_session_config_entry("session.load_model_format", "ONNX")
    provider, provider_options = _select_provider(device, onnxruntime.get_available_providers())
    if device != "cpu":
        onnxruntime.preload_dlls()  # CUDA's libraries may have come from pip
    try:
        session = onnxruntime.InferenceSession(
            onnx, options, providers=[(provider, provider_options)], enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise ModelError(f"the ONNX graph cannot be used on {device}: ", error) from error
    # A provider whose libraries do not load is dropped without an error.
    if provider not in session.get_providers():
        raise ModelError(
            Parameter("device", device), " did not start; are CUDA and cuDNN installed?"
        )
    return session


def _select_provider(device: str, available_providers: list[str]) -> tuple[str, dict[str, str]]:
    """Return the name and the options of the execution provider for `device`."""
    if device == "cpu":
        return "CPUExecutionProvider", {}
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not match:
        raise ModelError(Parameter("device", device), ": a scan runs on cpu, cuda or cuda:N")
    if "CUDAExecutionProvider" not in available_providers:
        raise ModelError(
            Parameter("device", device),
            " is not present: it needs onnxruntime-gpu instead of onnxruntime",
        )
    # TF32 would change scores by more than the export tolerance.
    return "CUDAExecutionProvider", {"device_id": match[1] or "0", "use_tf32": "0"}
