"""The training loop of every network."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

from malsight.arrays import Ints
from malsight.datasets.cache import RenderedArrays
from malsight.datasets.splits import Split
from malsight.datasets.targets import Targets
from malsight.errors import CandidateError, MalsightError
from malsight.io.files import write_atomically
from malsight.parallel import map_in_threads
from malsight.progress import log_status, track_progress
from malsight.recipes.schema import TrainingSettings
from malsight.training.epoch import EpochMetrics
from malsight.training.networks.components import (
    create_solver,
    get_augmentations,
    get_loss_function,
)
from malsight.training.networks.device import use_mixed_precision
from malsight.training.networks.encoder import Network

CHECKPOINT_FORMAT = 2
"""A part of each checkpoint's cache key. Increment it when the checkpoint's keys change."""

_BATCH_NORM_SAMPLES = 256
_READER_THREADS = 2
_WARMUP_FRACTION = 0.1
_MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}

type StateDict = dict[str, Tensor]


@dataclass
class TrainingLoop:
    """Trains a network in place, and leaves it on the CPU with the weights of its best epoch."""

    network: Network
    images: RenderedArrays
    targets: Targets
    split: Split
    settings: TrainingSettings
    device: torch.device
    seed: int
    _waiting_seconds: float = 0.0

    def run(self, checkpoint_path: Path) -> list[EpochMetrics]:
        """Train until the last epoch, or until early stopping.

        Args:
            checkpoint_path: Where the state is saved after each epoch. If it exists, training
                resumes from it, with the same result as an uninterrupted run.

        Returns:
            The metrics of each epoch.

        Raises:
            CandidateError: If the loss diverges.
            MalsightError: If the checkpoint cannot be written.
        """
        network = self.network
        self._move_to_device()
        weights = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = create_solver(self.settings, weights)
        history, best_state = self._load_checkpoint(checkpoint_path, optimizer)
        while not self._is_finished(history):
            epoch = self._train_epoch(len(history), optimizer)
            history.append(epoch)
            if _count_epochs_since_best(history) == 0:
                best_state = {
                    key: tensor.to("cpu", copy=True) for key, tensor in network.state_dict().items()
                }
            self._save_checkpoint(checkpoint_path, optimizer, history, best_state)
            log_status(
                f"Epoch {len(history)}: loss {epoch['loss']:.4f}, "
                f"validation loss {epoch['validation_loss']:.4f}, "
                f"validation accuracy {epoch['validation_accuracy']:.3f}, {epoch['seconds']:.1f} s"
            )
        network.zero_grad()
        network.cpu().eval().load_state_dict(best_state)
        for parameter in network.parameters():
            parameter.data = parameter.data.contiguous()
        return history

    def _move_to_device(self) -> None:
        self.network.to(self.device)
        # Channels-last convolutions train much faster, but on MPS batch norm's gradients are wrong.
        if self.device.type != "mps":
            for parameter in self.network.parameters():
                memory_format = _MEMORY_FORMATS.get(parameter.dim())
                parameter.data = parameter.data.to(memory_format=memory_format)

    def _load_checkpoint(
        self, path: Path, optimizer: Optimizer
    ) -> tuple[list[EpochMetrics], StateDict]:
        """Restore the network and `optimizer`, and return the history and the best weights."""
        if not path.exists():
            return [], {}
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        history = checkpoint["history"]
        if not self._is_finished(history):
            self.network.load_state_dict(checkpoint["network"])
            optimizer.load_state_dict(checkpoint["optimizer"])
        log_status(f"Resuming after epoch {len(history)}")
        return history, checkpoint["best"]

    def _save_checkpoint(
        self, path: Path, optimizer: Optimizer, history: list[EpochMetrics], best_state: StateDict
    ) -> None:
        checkpoint: dict[str, Any] = {"history": history, "best": best_state}
        if not self._is_finished(history):
            checkpoint["network"] = self.network.state_dict()
            checkpoint["optimizer"] = optimizer.state_dict()
        try:
            with write_atomically(path) as file:
                torch.save(checkpoint, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise MalsightError(f"cannot write {path}: ", error.__context__ or error) from error

    def _is_finished(self, history: list[EpochMetrics]) -> bool:
        if not history:
            return False
        if len(history) >= self.settings.epochs:
            return True
        return _count_epochs_since_best(history) >= self.settings.patience

    def _train_epoch(self, epoch_index: int, optimizer: Optimizer) -> EpochMetrics:
        start_time = time.perf_counter()
        self._waiting_seconds = 0.0
        rng = np.random.default_rng([self.seed, epoch_index])
        torch.manual_seed(int(rng.integers(1 << 62)))
        items_and_parents = self.targets.corpus.select_training_items(self.split.train)
        items, parent_rows = rng.permutation(items_and_parents, axis=1)
        loss, accuracy = self._train_batches(epoch_index, optimizer, items, parent_rows)
        self._update_batch_norm(items)
        validation_loss, validation_accuracy = self._validate()
        if not math.isfinite(loss + validation_loss):
            raise CandidateError("training diverged; lower training.learning_rate")
        return EpochMetrics(
            loss=loss,
            accuracy=accuracy,
            validation_loss=validation_loss,
            validation_accuracy=validation_accuracy,
            seconds=time.perf_counter() - start_time,
            waiting_seconds=self._waiting_seconds,
        )

    def _train_batches(
        self, epoch_index: int, optimizer: Optimizer, items: Ints, parent_rows: Ints
    ) -> tuple[float, float]:
        """Take one optimizer step for each batch, and return the mean loss and the accuracy."""
        labels = self.targets.get_output_indices(parent_rows)
        weights = self.targets.compute_weights(parent_rows, self.settings.balance).astype(
            np.float32
        )
        batches = self._split_batches(len(items))
        loss_function = get_loss_function(self.settings)
        augmentations = get_augmentations(self.settings)
        totals = torch.zeros(2, device=self.device)  # on the device, so that no step waits for it
        self.network.train()
        image_batches = track_progress(
            self._load_images(items), f"Epoch {epoch_index + 1}", len(batches)
        )
        for step, (images, batch) in enumerate(zip(image_batches, batches, strict=True)):
            learning_rate = self._compute_learning_rate(epoch_index + (step + 0.5) / len(batches))
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            for augment in augmentations:
                images = augment(images)
            logits = self._compute_logits(images)
            batch_labels = self._to_tensor(labels[batch])
            loss = (loss_function(logits, batch_labels) * self._to_tensor(weights[batch])).sum()
            optimizer.zero_grad()
            (loss / len(batch)).backward()
            optimizer.step()
            correct_count = (logits.argmax(1) == batch_labels).sum()
            totals += torch.stack([loss.detach(), correct_count])
        mean_loss, accuracy = (totals / len(items)).tolist()
        return mean_loss, accuracy

    def _compute_learning_rate(self, elapsed_epochs: float) -> float:
        settings = self.settings
        if settings.schedule == "constant":
            return settings.learning_rate
        progress = elapsed_epochs / settings.epochs
        warmup_factor = min(progress / _WARMUP_FRACTION, 1)
        return settings.learning_rate * warmup_factor * (1 + math.cos(math.pi * progress)) / 2

    @torch.no_grad()
    def _update_batch_norm(self, items: Ints) -> None:
        """Recompute batch norm's statistics, whose running means lag behind after few steps."""
        if not self.network.frozen:
            image_batches = self._load_images(items[:_BATCH_NORM_SAMPLES])
            with use_mixed_precision(self.device, self.images.shape):
                torch.optim.swa_utils.update_bn(image_batches, self.network)

    @torch.no_grad()
    def _validate(self) -> tuple[float, float]:
        """Return the loss and the accuracy on the validation rows whose label has an output."""
        self.network.eval()
        targets = self.targets
        rows = self.split.validation
        rows = rows[np.isin(targets.labels[rows], targets.classes.labels)]
        batches = [
            self._compute_logits(images).softmax(1).cpu().numpy()
            for images in self._load_images(rows)
        ]
        probabilities = np.concatenate(batches).astype(float)
        # The class and the family count equally, so that families cannot outweigh detection.
        class_likelihoods = probabilities.sum(axis=1, where=targets.get_class_mask(rows))
        family_likelihoods = probabilities.sum(axis=1, where=targets.get_family_mask(rows))
        weights = targets.compute_weights(rows, self.settings.balance)
        loss = -np.mean(weights * np.log(class_likelihoods * family_likelihoods + 1e-60)) / 2
        accuracy = np.mean(targets.labels[rows] == targets.classes.predict_labels(probabilities))
        return float(loss), float(accuracy)

    def _split_batches(self, item_count: int) -> list[Ints]:
        # Of nearly equal size, because batch norm cannot train on a last batch of one.
        batch_count = min(math.ceil(item_count / self.settings.batch_size), max(item_count // 2, 1))
        return np.array_split(np.arange(item_count), batch_count)

    def _load_images(self, items: Ints) -> Iterator[Tensor]:
        """Yield each batch's images on the device. Threads read ahead while the device computes."""
        is_cuda = self.device.type == "cuda"

        def read_batch(batch: Ints) -> Tensor:
            images = torch.from_numpy(self.images.read_batch(items[batch]))
            return images.pin_memory() if is_cuda else images

        start_time = time.perf_counter()
        for images in map_in_threads(read_batch, self._split_batches(len(items)), _READER_THREADS):
            device_images = images.to(self.device, non_blocking=is_cuda)
            self._waiting_seconds += time.perf_counter() - start_time
            yield device_images
            start_time = time.perf_counter()

    def _compute_logits(self, images: Tensor) -> Tensor:
        with use_mixed_precision(self.device, self.images.shape):
            logits: Tensor = self.network(images)
        return logits.float()

    def _to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _count_epochs_since_best(history: list[EpochMetrics]) -> int:
    best_index = int(np.argmin([epoch["validation_loss"] for epoch in history]))
    return len(history) - 1 - best_index
