"""The `[head]` table."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from malsight.recipes.settings import Count, Dropout, Proportion, SettingsTable

ClassifierMethod = Literal[
    "forest", "bagging",
    "naive-bayes", "svm", "gradient-boosting", "adaboost", "xgboost", "logistic", "knn",
]  # fmt: skip
STORABLE_METHODS = ("forest", "bagging")
"""The methods that a model file can hold. The others are for `compare` and `evaluate`."""


class _BaseHeadSettings(SettingsTable, frozen=True):
    trains_with_encoder: ClassVar[bool] = False
    """Whether the head is a layer of the network, and not fitted afterwards on its features."""


class DenseSettings(_BaseHeadSettings, frozen=True, tag_field="kind", tag="dense"):
    """A dense layer that is trained with the encoder."""

    trains_with_encoder: ClassVar[bool] = True
    dropout: Dropout = 0.0


class ClassifierSettings(_BaseHeadSettings, frozen=True, tag_field="kind", tag="classifier"):
    """A classifier that is fitted afterwards, on the encoder's features."""

    method: ClassifierMethod = "forest"
    trees: Count = 100
    depth: Annotated[int, Meta(ge=0)] = 0
    min_split: Annotated[int, Meta(ge=2)] = 2


class BoostedSettings(_BaseHeadSettings, frozen=True, tag_field="kind", tag="boosted"):
    """Boosted trees and a forest for the score, and another forest for the family.

    A setting of 0 or None is derived from the number of training rows.
    """

    trees: Annotated[int, Meta(ge=0)] = 0
    depth: Annotated[int, Meta(ge=0)] = 0
    shrinkage: Annotated[float, Meta(gt=0, le=1)] = 0.12
    feature_share: Proportion = 0.0
    forest_trees: Count = 100
    forest_weight: Proportion | None = None
    family_trees: Count = 100
    # These three apply only to the pixels of the atlas, from version 3.
    token_weight: Annotated[float, Meta(ge=0, le=4)] = 0.4
    signature_effect: Annotated[float, Meta(ge=0, le=10)] = 6.0
    screen: bool = True


class LightGBMSettings(_BaseHeadSettings, frozen=True, tag_field="kind", tag="lightgbm"):
    """One LightGBM booster for the score, and a forest for the family.

    The defaults are EMBER2024's.
    """

    trees: Count = 500
    leaves: Annotated[int, Meta(ge=2, le=4096)] = 64
    shrinkage: Annotated[float, Meta(gt=0, le=1)] = 0.1
    min_leaf_rows: Count = 100
    """Lowered to half the rows of the smaller class, if that is less."""
    row_share: Annotated[float, Meta(gt=0, le=1)] = 0.9
    feature_share: Annotated[float, Meta(gt=0, le=1)] = 0.9
    """The fraction of the features that each tree, and then each split, chooses from."""
    l2: Annotated[float, Meta(ge=0)] = 1.0
    categorical: tuple[str, ...] = ()
    """The full names of the raw features whose values are categories, and not quantities."""
    family_trees: Count = 100


HeadSettings = DenseSettings | ClassifierSettings | BoostedSettings | LightGBMSettings
