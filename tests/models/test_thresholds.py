import numpy as np
import pytest

from malsight.errors import ModelError
from malsight.models.thresholds import compute_threshold, require_resolvable_fpr


@pytest.mark.parametrize(
    ("benign_count", "fpr"), [(100, 0.01), (155, 0.01), (50, 0.1), (100, 0.29)]
)
def test_the_rate_holds_on_new_samples(benign_count, fpr):
    rng = np.random.default_rng(0)
    rates = [1 - compute_threshold(np.sort(rng.random(benign_count)), fpr) for _ in range(20_000)]
    assert 0.6 * fpr < np.mean(rates) < 1.01 * fpr


def test_tied_scores_stay_under_the_threshold():
    assert compute_threshold(np.full(100, 0.5), 0.1) > 0.5


def test_unresolvable_rate_error_names_the_lowest_valid_rate():
    with pytest.raises(ModelError, match=r"needs 1,000 .* 0\.006452"):
        require_resolvable_fpr(0.001, 155)
    require_resolvable_fpr(0.006452, 155)
    assert compute_threshold(np.linspace(0, 0.9, 155), 0.006452) > 0.9


def test_default_threshold_exceeds_all_of_too_few_scores(model):
    assert model.threshold() > model.bundle.benign_scores.max()
    with pytest.raises(ModelError, match="lowest"):
        model.threshold(0.01)
