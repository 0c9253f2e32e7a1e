import numpy as np
import pytest
from corpora import build_corpus

from malsight.datasets.labels.row import LabelRow
from malsight.training.sample_weights import compute_diversity_weights


@pytest.mark.parametrize("column", ["source", "family"])
def test_a_large_category_gains_weight_with_the_root_of_its_size(column):
    rows = [LabelRow(f"a{index}", "malware", **{column: "large"}) for index in range(1000)]
    rows += [LabelRow(f"b{index}", "malware", **{column: "small"}) for index in range(10)]
    rows += [LabelRow(f"c{index}", "benign") for index in range(5)]
    weights = compute_diversity_weights(build_corpus(rows), np.arange(len(rows)))
    assert weights[:1000].sum() / weights[1000:1010].sum() == pytest.approx(10)
    assert weights[:1010].mean() == pytest.approx(1)
    assert weights[1010:] == pytest.approx(1)
