"""The base class and the value types of a recipe's tables."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

# These are not `type` aliases, because msgspec and `get_args` read them at run time.
Count = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(gt=0, lt=1)]
Proportion = Annotated[float, Meta(ge=0, le=1)]
Dropout = Annotated[float, Meta(ge=0, lt=1)]
Side = Annotated[int, Meta(ge=8, le=2048)]

SplitKind = Literal["group", "random", "family", "source", "time", "given"]
SPLIT_KINDS: tuple[SplitKind, ...] = get_args(SplitKind)


class SettingsTable(Struct, frozen=True, forbid_unknown_fields=True, tag_field=None):
    """A table of settings. Where a table has several variants, its `kind` selects one."""
