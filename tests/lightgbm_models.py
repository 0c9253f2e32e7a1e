"""Small LightGBM text models over EMBER2024's features, and files of the types that they score."""

import math

from builders import create_file, make_pe, make_random_bytes

from malsight.features import FeatureSet

FEATURE_NAMES = list(FeatureSet(["ember:1"]).names)
SIZE_THRESHOLD = 20_000
SCORES_BY_TYPE = {"pe": (0.1, 0.9), "elf": (0.2, 0.8), "pdf": (0.3, 0.7)}
"""The scores of a file up to `SIZE_THRESHOLD`, and of a larger one."""


def format_stump(scores, feature_name="ember.general.size", threshold=SIZE_THRESHOLD):
    """Return a model with one split, and with `scores` at its two leaves."""
    log_odds = [math.log(score / (1 - score)) for score in scores]
    lines = [
        "tree",
        "version=v4",
        "num_class=1",
        f"max_feature_idx={len(FEATURE_NAMES) - 1}",
        "objective=binary sigmoid:1",
        "",
        "Tree=0",
        "num_leaves=2",
        "num_cat=0",
        f"split_feature={FEATURE_NAMES.index(feature_name)}",
        f"threshold={threshold}",
        "decision_type=2",
        "left_child=-1",
        "right_child=-2",
        f"leaf_value={log_odds[0]} {log_odds[1]}",
        "",
        "end of trees",
        "",
    ]
    return "\n".join(lines).encode()


def create_stump_files(directory):
    """Write a model for each type, and return their paths."""
    return [
        create_file(directory / f"ours_{file_type.upper()}.model", format_stump(scores))
        for file_type, scores in SCORES_BY_TYPE.items()
    ]


def make_typed_file(file_type, is_large=False, seed=0):
    """Return a file of a type, on one side of `SIZE_THRESHOLD`."""
    content = make_random_bytes(seed, SIZE_THRESHOLD if is_large else 2000)
    if file_type == "pe":
        return make_pe(content)
    if file_type == "elf":
        return b"\x7fELF\2\1\1".ljust(64, b"\0") + content
    return b"%PDF-1.4\n%" + content[: len(content) // 2].hex().encode() + b"\n%%EOF\n"
