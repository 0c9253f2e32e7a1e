"""The `Recipe` class. `docs/recipes.md` describes each setting."""

from typing import Annotated, Literal

from msgspec import Meta

from malsight.recipes.encoders import EncoderSettings, PixelsSettings
from malsight.recipes.heads import DenseSettings, HeadSettings
from malsight.recipes.renderers import FeaturesSettings, RendererSettings, get_atlas_version
from malsight.recipes.searches import SearchSettings
from malsight.recipes.settings import Count, Proportion, Rate, SettingsTable

_CHOICES = {
    "solver": ("adamw", "adam", "sgd", "rmsprop"),
    "loss": ("cross-entropy", "focal", "smoothed"),
    "augment": ("flip", "shift", "erase"),
}


class TrainingSettings(SettingsTable, frozen=True):
    """The `[training]` table."""

    epochs: Count = 20
    patience: Count = 5
    batch_size: Annotated[int, Meta(ge=2)] = 32
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 3e-4
    weight_decay: Proportion = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    solver: str = "adamw"
    loss: str = "cross-entropy"
    augment: tuple[str, ...] = ()
    balance: bool = True
    validation: Rate = 0.2
    cross_fit: Annotated[int, Meta(ge=0)] = 0
    builtin_benign: bool = True
    int8: bool = False

    def __post_init__(self) -> None:
        _validate_choice("solver", self.solver)
        _validate_choice("loss", self.loss)
        for augmentation in self.augment:
            _validate_choice("augment", augmentation)


def _validate_choice(key: str, name: str) -> None:
    if ":" not in name and name not in _CHOICES[key]:
        raise ValueError(f"{key} must be {', '.join(_CHOICES[key])} or package.module:function")


class CardSettings(SettingsTable, frozen=True):
    """The `[card]` table: the recipe author's text for the model's card."""

    data: str = ""
    caveat: str = "A model knows only what it was trained on: undetected does not mean safe."
    limits: tuple[str, ...] = ()


class Recipe(SettingsTable, frozen=True, kw_only=True):
    """The validated settings of a method: its renderer, encoder, head, training and search."""

    name: Annotated[str, Meta(min_length=1)]
    description: str = ""
    fpr: Rate = 0.01
    renderer: RendererSettings
    encoder: EncoderSettings
    head: HeadSettings = DenseSettings()
    training: TrainingSettings = TrainingSettings()
    search: SearchSettings = SearchSettings()
    card: CardSettings = CardSettings()

    def __post_init__(self) -> None:
        self._validate_raw_features()
        self._validate_cross_fit()
        self._validate_search()

    @property
    def has_network(self) -> bool:
        """Whether training it needs torch."""
        return self.head.trains_with_encoder or not isinstance(self.encoder, PixelsSettings)

    @property
    def has_raw_features(self) -> bool:
        """Whether the renderer returns floats, with NaN for a missing value, instead of pixels."""
        return isinstance(self.renderer, FeaturesSettings)

    @property
    def takes_builtin(self) -> bool:
        """Whether it also trains on the benign programs that ship with malsight."""
        return (
            self.training.builtin_benign
            and get_atlas_version(self.renderer) > 0
            and not self.has_network
        )

    @property
    def frozen(self) -> bool:
        """Whether training leaves the encoder's weights unchanged."""
        return getattr(self.encoder, "frozen", isinstance(self.encoder, PixelsSettings))

    def _validate_raw_features(self) -> None:
        if self.has_raw_features and self.has_network:
            raise ValueError(
                "renderer.kind features returns floats with missing values, which a network cannot "
                "take: set encoder.kind to pixels and head.kind to boosted or classifier, or use "
                "renderer.kind atlas"
            )

    def _validate_cross_fit(self) -> None:
        fold_count = self.training.cross_fit
        if fold_count and (fold_count < 2 or self.head.trains_with_encoder or not self.frozen):
            raise ValueError("training.cross_fit needs 2 or more folds, trees and a frozen encoder")

    def _validate_search(self) -> None:
        search = self.search
        if search.optimizer == "none":
            return
        if self.head.trains_with_encoder:
            if search.select_features:
                raise ValueError("search.select_features needs a head of the kind classifier")
            return
        keys = [search_range.key for search_range in search.ranges]
        if search.architectures or not all(key.startswith("head.") for key in keys):
            raise ValueError("with a classifier head, search.ranges may hold only head.* keys")
