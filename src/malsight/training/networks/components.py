"""The solvers, losses and augmentations that a recipe can name, or supply as functions."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn, optim

from malsight.recipes.functions import import_function
from malsight.recipes.schema import TrainingSettings

type LossFunction = Callable[[Tensor, Tensor], Tensor]
"""From a batch's logits and the index of each row's output, to each row's loss."""
type Augmentation = Callable[[Tensor], Tensor]
"""From a batch of `uint8` images to another."""

_cross_entropy = partial(nn.functional.cross_entropy, reduction="none")


def _compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = _cross_entropy(logits, targets)
    return torch.square(1 - torch.exp(-losses)) * losses


def _flip_images(images: Tensor) -> Tensor:
    """Mirror each image horizontally, with a probability of 0.5."""
    return torch.stack([image.flip(-1) if torch.rand(()) < 0.5 else image for image in images])


def _shift_images(images: Tensor) -> Tensor:
    """Roll each image by up to an eighth of its rows, as when a file's sections move."""
    max_shift = max(images.shape[-2] // 8, 1)
    shifts = [int(torch.randint(-max_shift, max_shift + 1, ())) for _ in images]
    return torch.stack([image.roll(shift, -2) for image, shift in zip(images, shifts, strict=True)])


def _erase_bands(images: Tensor) -> Tensor:
    """Zero a band of an eighth of each image's rows."""
    erased = images.clone()
    height = images.shape[-2]
    for image in erased:
        first_row = int(torch.randint(height, ()))
        image[..., first_row : first_row + max(height // 8, 1), :] = 0
    return erased


_SOLVERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": partial(optim.AdamW, fused=True),
    "adam": partial(optim.Adam, fused=True),
    "sgd": partial(optim.SGD, momentum=0.9),
    "rmsprop": optim.RMSprop,
}
_LOSSES: dict[str, LossFunction] = {
    "cross-entropy": _cross_entropy,
    "focal": _compute_focal_loss,
    "smoothed": partial(_cross_entropy, label_smoothing=0.1),
}
_AUGMENTATIONS: dict[str, Augmentation] = {
    "flip": _flip_images,
    "shift": _shift_images,
    "erase": _erase_bands,
}


def create_solver(settings: TrainingSettings, weights: list[nn.Parameter]) -> optim.Optimizer:
    """Create the optimizer of a network's weights.

    Args:
        settings: The `[training]` table.
        weights: The trainable parameters.

    Returns:
        The optimizer that `settings.solver` names.
    """
    solver = _SOLVERS.get(settings.solver) or import_function(settings.solver)
    optimizer: optim.Optimizer = solver(
        weights, lr=settings.learning_rate, weight_decay=settings.weight_decay
    )
    return optimizer


def get_loss_function(settings: TrainingSettings) -> LossFunction:
    """Look up the training loss. Early stopping always uses the cross-entropy.

    Args:
        settings: The `[training]` table.

    Returns:
        The function that `settings.loss` names.
    """
    return _LOSSES.get(settings.loss) or import_function(settings.loss)


def get_augmentations(settings: TrainingSettings) -> list[Augmentation]:
    """Look up the augmentations.

    Args:
        settings: The `[training]` table.

    Returns:
        The functions to apply to each training batch, in order.
    """
    return [_AUGMENTATIONS.get(name) or import_function(name) for name in settings.augment]
