import numpy as np
import tlsh
from builders import LAUNCHERS, make_byteplot, make_random_bytes

from malsight.datasets import distances
from malsight.datasets.fingerprints import compute_fingerprint
from malsight.datasets.groups import find_groups, merge_groups_by_value
from malsight.samples import Sample, SampleReader


def compute_slice_fingerprints():
    """Hash slices of a real program, which have a wide range of distances."""
    rng = np.random.default_rng(0)
    data = LAUNCHERS[0].read_bytes()
    bounds = [(rng.integers(3000), rng.integers(4000, 90_000)) for _ in range(120)]
    return [compute_fingerprint(Sample(data[start:stop])) for start, stop in bounds]


def group_samples(samples):
    digests = [sample.compute_content_digest() for sample in samples]
    return find_groups(digests, [compute_fingerprint(sample) for sample in samples]).tolist()


def test_distances_equal_those_of_the_reference_implementation():
    fingerprints = compute_slice_fingerprints()
    matrix = distances.FingerprintMatrix(fingerprints, "T1")
    ((rows, columns, actual),) = matrix.iter_distance_blocks(matrix, near_only=False)
    expected = np.array(
        [[tlsh.diff(fingerprints[row], fingerprints[column]) for column in columns] for row in rows]
    )
    expected[expected > 0] += 1  # the cost of a different checksum
    assert np.array_equal(actual, expected)


def test_approximate_pairs_are_near_duplicates():
    fingerprints = compute_slice_fingerprints()
    matrix = distances.FingerprintMatrix(fingerprints, "T1")
    pairs = np.hstack(list(matrix.iter_approximate_pairs(30))).T
    assert len(pairs) > 0
    assert max(tlsh.diff(fingerprints[left], fingerprints[right]) for left, right in pairs) < 30


def test_groups_are_the_transitive_closure_across_blocks(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_SIZE", 7)
    fingerprints = compute_slice_fingerprints()
    is_linked = np.array(
        [[tlsh.diff(left, right) <= 30 for right in fingerprints] for left in fingerprints]
    )
    closure = np.linalg.matrix_power(is_linked, len(fingerprints))
    groups = find_groups([str(index) for index in range(len(fingerprints))], fingerprints)
    assert (closure != is_linked).any()
    assert len(set(groups)) > 1
    assert np.array_equal(groups[:, None] == groups, closure)


def test_files_without_a_fingerprint_are_grouped_only_with_duplicates():
    samples = [Sample(data) for data in (b"a", b"b", b"a\0", b"c" * 999)]
    assert group_samples(samples) == [0, 1, 0, 2]


def test_images_are_grouped_by_perceptual_hash():
    data = LAUNCHERS[0].read_bytes()
    files = [
        make_byteplot(data, 256),
        make_byteplot(data, 256, image_format="JPEG"),
        make_byteplot(make_random_bytes(0, 90_000), 256),
    ]
    assert group_samples([SampleReader("picture").decode(file, "") for file in files]) == [0, 0, 1]


def test_a_group_column_merges_groups():
    groups = merge_groups_by_value(np.array([0, 0, 1, 2, 3]), ["", "a", "a", "", ""])
    assert groups.tolist() == [0, 0, 0, 1, 2]
