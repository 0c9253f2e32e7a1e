"""The device and the precision that a network trains with."""

from contextlib import AbstractContextManager

import psutil
import torch

from malsight.errors import CandidateError, MalsightError, Parameter


def resolve_device(name: str) -> torch.device:
    """Resolve a device's name.

    Args:
        name: A torch device, or `auto` for the first present of CUDA, MPS and the CPU.

    Returns:
        The device.

    Raises:
        MalsightError: If the named device is not present.
    """
    available_names = []
    if torch.cuda.is_available():
        available_names.append("cuda")
    if torch.backends.mps.is_available():
        available_names.append("mps")
    available_names.append("cpu")
    available_names.extend(f"cuda:{index}" for index in range(torch.cuda.device_count()))
    if name == "auto":
        return torch.device(available_names[0])
    if name not in available_names:
        raise MalsightError(
            Parameter("device", name), f" is not present; there is {', '.join(available_names)}"
        )
    return torch.device(name)


def uses_bfloat16(device: torch.device, shape: tuple[int, ...]) -> bool:
    """Decide on the training precision. Emulated bfloat16 is far slower than float32.

    Args:
        device: The training device.
        shape: The shape of one image.

    Returns:
        Whether the hardware computes this network in bfloat16 natively and correctly.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On the CPU, torch's bfloat16 3-D convolution gives wrong gradients at a depth of 2.
    return device.type == "cpu" and len(shape) == 3 and bool(torch.cpu._is_avx512_bf16_supported())


def use_mixed_precision(
    device: torch.device, shape: tuple[int, ...]
) -> AbstractContextManager[object]:
    """Enable bfloat16 where that is faster.

    Args:
        device: The training device.
        shape: The shape of one image.

    Returns:
        An autocast context.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, shape))


def require_memory(size: int, device: torch.device, purpose: str, remedy: str) -> None:
    """Check a device's free memory.

    Args:
        size: The number of bytes needed.
        device: The device.
        purpose: What needs them, for the error message.
        remedy: How to need fewer, for the error message.

    Raises:
        CandidateError: If fewer than `size` bytes are free.
    """
    if device.type == "cuda":
        free_size = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    else:
        free_size = psutil.virtual_memory().available
    if size > free_size:
        raise CandidateError(
            f"{purpose} needs about {size / 1e9:,.1f} GB of memory, and {free_size / 1e9:,.1f} GB "
            f"is free; {remedy}"
        )
