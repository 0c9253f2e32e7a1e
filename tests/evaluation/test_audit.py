import shutil

from builders import LAUNCHERS, create_class_directories, create_file, make_pe, make_random_bytes

import malsight


def test_planted_shortcuts_are_found_and_nothing_else(cli, tmp_path):
    for index in range(60):
        content = make_random_bytes(index, 2000 + 512 * (index // 2 % 7))
        if index % 2:
            data = make_pe(content, entry_point=0xDEADBEEF, timestamp=10**9 + index)
            create_file(tmp_path / "malware" / str(index), data)
        else:
            data = make_pe(content, entry_point=0x1000 + index, timestamp=15 * 10**8 + index)
            create_file(tmp_path / "benign" / str(index), data)
    document = malsight.audit(tmp_path)
    accuracies = {row["trait"]: row["balanced_accuracy"] for row in document["shortcuts"]}
    assert accuracies["timestamp"] == 1
    assert max(accuracies["size"], accuracies["linker"], accuracies["DLL or not"]) < 0.65
    constant_field = {"field": "entry_point", "value": "0xDEADBEEF", "share": 1, "class": "malware"}
    assert constant_field in document["odd_fields"]
    text = cli("audit", tmp_path).out
    for finding in ("'timestamp' alone", "0xDEADBEEF", "multiple of 512", "is 32-bit"):
        assert finding in text


def test_real_programs_have_no_constant_field(tmp_path):
    for index in range(12):
        create_file(
            tmp_path / "benign" / str(index),
            LAUNCHERS[index % len(LAUNCHERS)].read_bytes() + b"x" * index,
        )
    document = malsight.audit(tmp_path)
    assert document["odd_fields"] == []
    assert document["size_multiple"] == 1


def test_duplicates_are_counted_across_classes_and_splits(tmp_path):
    create_class_directories(tmp_path / "train", sample_count=4)
    create_class_directories(tmp_path / "test", sample_count=2, first_seed=3)
    shutil.copy(tmp_path / "train/benign/0", tmp_path / "train/alpha/twin")
    document = malsight.audit(tmp_path)
    copies = document["copies"]
    assert copies["within_classes"] == 2
    assert copies["across_classes"] == 2
    assert copies["across_splits"] == 4
    assert [file["label"] for file in document["conflicts"][0]] == ["alpha", "benign"]
