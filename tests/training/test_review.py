"""Thresholds that one file or source would inflate, and models with no signal."""

import re

import pytest
from builders import (
    create_class_directories,
    create_file,
    make_class_bytes,
    make_pe,
    make_random_bytes,
)

import malsight
from malsight.errors import DataError


def write_sources(root, source_count):
    """Write benign sources, of which the last resembles the malware, and their label file."""
    lines = ["path,label,source"]
    sources = [
        ("malware", "", 170, 256),
        *(("benign", f"s{index}", 1, 90) for index in range(source_count)),
    ]
    for source_index, (label, source, low, high) in enumerate(
        [*sources, ("benign", "odd", 190, 256)]
    ):
        for index in range(30):
            create_file(
                root / f"{source_index}-{index}",
                make_pe(make_random_bytes([source_index, index], 3000, low, high)),
            )
            lines.append(f"{source_index}-{index},{label},{source}")
    return create_file(root / "labels.csv", "\n".join(lines))


def count_detections(model):
    return sum(
        model.scan(make_pe(make_class_bytes("beta", 900 + index))).verdict == "malicious"
        for index in range(20)
    )


@pytest.mark.parametrize(
    ("source_count", "expected_warning"), [(1, "(odd, s0) are too few"), (5, "source odd")]
)
def test_one_source_does_not_inflate_the_threshold(
    tmp_path, caplog, source_count, expected_warning
):
    assert count_detections(malsight.train(write_sources(tmp_path, source_count), quick=True)) >= 19
    assert expected_warning in caplog.text


def test_held_out_outlier_source_is_named(tmp_path):
    labels = write_sources(tmp_path, 1)
    text = re.sub(r"(?m)(?<=odd)$", ",val", labels.read_text().replace("source", "source,part", 1))
    labels.write_text(re.sub(r"(?m)^(0-\d,malware,)$", r"\1,val", text))
    with pytest.raises(DataError, match=r"source 'odd' was held out.*split='group'"):
        malsight.train(labels, tmp_path / "m", quick=True)
    assert not (tmp_path / "m").exists()


def test_a_mislabelled_file_is_named(cli, tmp_path):
    root = create_class_directories(tmp_path / "data", ("benign", "beta"), sample_count=60)
    outlier = create_file(root / "benign" / "odd", make_pe(make_class_bytes("beta", 3000)))
    outcome = cli("train", root, "-o", tmp_path / "m", "--quick")
    assert outcome.code == 2
    assert f"{outlier} (score" in outcome.err
    accepted = cli("train", root, "-o", tmp_path / "m", "--quick", "--accept-outliers")
    assert re.search(r"catches \d+ of 60 malware .* flags 0 of 61 benign.*\n$", accepted.err)
    assert "chance" not in accepted.out + accepted.err


@pytest.mark.parametrize("labels", [("benign", "malware"), ("worm", "virus")])
def test_model_without_signal_is_flagged_by_train_info_and_scan(cli, tmp_path, labels):
    for index in range(120):
        create_file(
            tmp_path / "data" / labels[index % 2] / str(index), make_pe(make_random_bytes(index))
        )
    for text in (
        cli("train", tmp_path / "data", "-o", tmp_path / "m", "--quick").err,
        cli("info", tmp_path / "m").out,
        cli("scan", tmp_path / "data", "--model", tmp_path / "m").err,
    ):
        assert "no better than chance" in text
