"""Parse LightGBM's text format, as untrusted input, into a `DetectorHead`."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Floats, Ints
from malsight.errors import ModelError
from malsight.models.lightgbm_splits import CATEGORICAL_BIT, LightGBMSplits, compile_splits
from malsight.models.stages import DetectorHead

MAX_TREE_COUNT = 50_000
MAX_LEAF_COUNT = 131_072
"""For one tree. It is LightGBM's own limit."""

_MAX_SECTION_LINE_COUNT = 64
_MAX_LEAF_MAGNITUDE = 1e30  # so that no sum of leaves overflows
_MAX_DECISION_TYPE = 11
_MAX_QUOTED_LENGTH = 40
_OBJECTIVE_PATTERN = re.compile(rb"cross_entropy|binary sigmoid:(\d{1,9}(?:\.\d+)?(?:e-\d+)?)")

type _Section = dict[bytes, bytes]


class LightGBMModel(NamedTuple):
    """A binary classifier, and the number of features that it was trained on."""

    head: DetectorHead
    feature_count: int


class _ParsedTree(NamedTuple):
    """One tree. A child of 0 or more is its branch, and a negative one is its leaf `~child`."""

    features: Ints
    thresholds: Floats
    decision_types: Ints
    children: Ints
    leaves: Floats
    bitsets: list[NDArray[np.uint32]]
    """One for each categorical branch, in their order."""


def parse_lightgbm_model(text: bytes) -> LightGBMModel:
    """Parse a model that LightGBM's `save_model` wrote.

    Args:
        text: The file's content, with LF line endings.

    Returns:
        A head that predicts what LightGBM does, for `float32` features.

    Raises:
        ModelError: If the text is truncated, damaged or past a limit, or is not a binary
            classifier with constant leaves.
    """
    body, end_marker, _ = text.partition(b"\nend of trees")
    if not end_marker:
        raise ModelError("it is truncated: the line 'end of trees' is missing")
    header_text, *tree_texts = body.split(b"\nTree=", MAX_TREE_COUNT + 1)
    if not tree_texts:
        raise ModelError("it has no trees")
    if len(tree_texts) > MAX_TREE_COUNT:
        raise ModelError(f"it has more than the limit of {MAX_TREE_COUNT:,} trees")
    header = _parse_section(header_text)
    leaf_scale = _compute_leaf_scale(header, len(tree_texts))
    feature_count = _parse_integer(header, b"max_feature_idx", 0, 2**31 - 2) + 1
    if b"tree_sizes" in header:
        _parse_array(header, b"tree_sizes", len(tree_texts), np.int64)
    trees = []
    for index, tree_text in enumerate(tree_texts):
        try:
            trees.append(_parse_tree(_parse_section(tree_text)))
        except ModelError as error:
            raise ModelError(f"tree {index}: ", error) from error
    return LightGBMModel(_build_head(trees, feature_count, leaf_scale), feature_count)


def _parse_section(text: bytes) -> _Section:
    lines = text.split(b"\n", _MAX_SECTION_LINE_COUNT)
    if len(lines) > _MAX_SECTION_LINE_COUNT:
        raise ModelError(f"a section has more than {_MAX_SECTION_LINE_COUNT} lines")
    section = {}
    for line in filter(None, lines):
        key, _, value = line.partition(b"=")
        if key in section:
            raise ModelError(f"the key {_quote_text(key)} is repeated")
        section[key] = value
    return section


def _quote_text(text: bytes) -> str:
    return ascii(text[:_MAX_QUOTED_LENGTH].decode("latin-1"))


def _parse_array(section: _Section, key: bytes, length: int, dtype: type) -> NDArray[Any]:
    if length and key not in section:
        raise ModelError(f"{key.decode()} is missing")
    try:
        values: NDArray[Any] = np.fromstring(section.get(key, b"").strip(), dtype, sep=" ")
    except ValueError as error:
        raise ModelError(f"{key.decode()} has a malformed number") from error
    if len(values) != length:
        raise ModelError(f"{key.decode()} has {len(values):,} values, expected {length:,}")
    return values


def _parse_integer(section: _Section, key: bytes, minimum: int, maximum: int) -> int:
    value = int(_parse_array(section, key, 1, np.int64)[0])
    if not minimum <= value <= maximum:
        raise ModelError(f"{key.decode()} is {value}, expected {minimum} to {maximum:,}")
    return value


def _compute_leaf_scale(header: _Section, tree_count: int) -> float:
    """Return the factor that converts the sum of the leaves to log-odds."""
    objective = header.get(b"objective", b"")
    match = _OBJECTIVE_PATTERN.fullmatch(objective)
    if not match:
        raise ModelError(f"its objective is {_quote_text(objective)}, expected a binary classifier")
    _parse_integer(header, b"num_class", 1, 1)
    sigmoid_slope = float(match[1] or 1)
    if not sigmoid_slope:
        raise ModelError("its objective's sigmoid is 0, expected a positive number")
    if b"average_output" in header:  # a random forest
        return sigmoid_slope / tree_count
    return sigmoid_slope


def _parse_tree(section: _Section) -> _ParsedTree:
    if section.get(b"is_linear", b"0") != b"0":
        raise ModelError("linear trees (linear_tree=true) are not supported")
    leaf_count = _parse_integer(section, b"num_leaves", 1, MAX_LEAF_COUNT)
    branch_count = leaf_count - 1
    thresholds = _parse_array(section, b"threshold", branch_count, np.float64)
    decision_types = _parse_array(section, b"decision_type", branch_count, np.int64)
    children = np.empty((branch_count, 2), np.int64)
    children[:, 0] = _parse_array(section, b"left_child", branch_count, np.int64)
    children[:, 1] = _parse_array(section, b"right_child", branch_count, np.int64)
    return _ParsedTree(
        features=_parse_array(section, b"split_feature", branch_count, np.int64),
        thresholds=thresholds,
        decision_types=decision_types,
        children=children,
        leaves=_parse_array(section, b"leaf_value", leaf_count, np.float64),
        bitsets=_parse_bitsets(section, thresholds[decision_types & CATEGORICAL_BIT > 0].tolist()),
    )


def _parse_bitsets(section: _Section, bitset_indices: list[float]) -> list[NDArray[np.uint32]]:
    """Return the bitset of each categorical branch, whose threshold is that bitset's index."""
    if not bitset_indices:
        return []
    bitset_count = _parse_integer(section, b"num_cat", 1, MAX_LEAF_COUNT)
    # A bitset that many branches shared would make the work quadratic.
    if sorted(bitset_indices) != list(range(bitset_count)):
        raise ModelError("the categorical splits do not each have their own bitset")
    offsets = _parse_array(section, b"cat_boundaries", bitset_count + 1, np.int64).tolist()
    if offsets[0] != 0 or offsets != sorted(offsets):
        raise ModelError("cat_boundaries does not ascend from 0")
    words = _parse_array(section, b"cat_threshold", offsets[-1], np.int64)
    if (words >> 32).any():
        raise ModelError("cat_threshold has a value that is not an unsigned 32-bit integer")
    words = words.astype("<u4")
    return [words[offsets[index] : offsets[index + 1]] for index in map(int, bitset_indices)]


def _build_head(trees: list[_ParsedTree], feature_count: int, leaf_scale: float) -> DetectorHead:
    """Concatenate the trees, and validate them in bulk, which is faster than one by one."""
    roots, links = _link_trees(trees)
    splits = LightGBMSplits(
        roots=roots,
        features=np.concatenate([tree.features for tree in trees]),
        thresholds=np.concatenate([tree.thresholds for tree in trees]),
        decision_types=np.concatenate([tree.decision_types for tree in trees]),
        links=links,
        bitsets=[bitset for tree in trees for bitset in tree.bitsets],
    )
    leaves = np.concatenate([tree.leaves for tree in trees])
    _require_range("split_feature", splits.features, 0, feature_count - 1)
    _require_range("threshold", splits.thresholds, -np.inf, np.inf)
    _require_range("decision_type", splits.decision_types, 0, _MAX_DECISION_TYPE)
    _require_range("leaf_value", leaves, -_MAX_LEAF_MAGNITUDE, _MAX_LEAF_MAGNITUDE)
    # The leaves stay float64, so that a score equals LightGBM's to the last digits.
    arrays = compile_splits(splits) | {"leaves": leaf_scale * leaves[:, None]}
    return DetectorHead(**arrays)


def _require_range(key: str, values: NDArray[Any], minimum: float, maximum: float) -> None:
    invalid_values = values[~((values >= minimum) & (values <= maximum))]
    if len(invalid_values):
        raise ModelError(f"a {key} is {invalid_values[0]}, expected {minimum:g} to {maximum:g}")


def _link_trees(trees: list[_ParsedTree]) -> tuple[Ints, Ints]:
    """Return the roots and the links, with branches and leaves numbered across all trees."""
    branch_counts = np.array([len(tree.features) for tree in trees])
    branch_offsets = branch_counts.cumsum() - branch_counts
    leaf_offsets = branch_offsets + np.arange(len(trees))
    roots = np.where(branch_counts > 0, branch_offsets, ~leaf_offsets)

    tree_indices = np.arange(len(trees)).repeat(branch_counts)[:, None]
    children = np.concatenate([tree.children for tree in trees])
    is_leaf = children < 0
    links = children + np.where(is_leaf, -leaf_offsets[tree_indices], branch_offsets[tree_indices])
    is_later_branch = links > np.arange(len(links))[:, None]
    is_valid = np.where(
        is_leaf,
        ~children <= branch_counts[tree_indices],
        is_later_branch & (children < branch_counts[tree_indices]),
    )
    invalid_rows, invalid_sides = np.nonzero(~is_valid)
    if len(invalid_rows):
        row = invalid_rows[0]
        raise ModelError(
            f"tree {tree_indices[row, 0]}: the child {children[row, invalid_sides[0]]} is neither "
            "a leaf nor a later branch"
        )
    if not np.diff(np.sort(links, axis=None)).all():
        raise ModelError("a node has two parents")
    return roots, links
