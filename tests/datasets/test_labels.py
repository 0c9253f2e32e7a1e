import csv
import io
import re
from datetime import date

import pytest
from builders import create_file
from hypothesis import assume, given
from hypothesis import strategies as st

from malsight.datasets import load_label_set
from malsight.datasets.labels.dates import parse_dates
from malsight.datasets.labels.names import is_placeholder
from malsight.errors import DataError

CLEAN_CSV = "path,label,family\nb/1.exe,benign,\nm/2.exe,malware,Zé\nm/3.exe,malware,007\n"


def write_files(root, *names):
    for name in names:
        create_file(root / name, "x")
    return root


def test_class_directories_skip_os_metadata_files(tmp_path):
    metadata_files = (
        "Benign/.DS_Store",
        "z/Thumbs.db",
        "z/._a",
        "__MACOSX/z/a",
        "z/.ipynb_checkpoints/a",
    )
    label_set = load_label_set(
        write_files(tmp_path, "Benign/a", "z/deep/b", "README", *metadata_files)
    )
    assert [row.label for row in label_set.rows] == ["benign", "z"]
    assert label_set.benign == "benign"


@pytest.mark.parametrize(
    ("directories", "parts"),
    [(["train", "val", "test"], {"train", "val", "test"}), (["train", "val"], {"train", "test"})],
)
def test_split_directories_are_not_classes(tmp_path, directories, parts):
    names = [f"{directory}/{label}/1" for directory in directories for label in "ab"]
    rows = load_label_set(write_files(tmp_path, *names)).rows
    assert {row.label for row in rows} == {"a", "b"}
    assert {row.part for row in rows} == parts


@pytest.mark.parametrize(
    "name", ["Other", "goodware", "benignware", "legit", "clean", "0", "trusted"]
)
def test_an_ambiguous_benign_class_requires_the_option(tmp_path, name):
    root = write_files(tmp_path, f"{name}/a", "1/b")
    with pytest.raises(DataError, match=r"benign='NAME'.*benign='none'"):
        load_label_set(root)
    assert load_label_set(root, benign=name.upper()).benign == name
    assert load_label_set(root, benign="none").benign is None


def test_images_require_an_input_format(tmp_path):
    with pytest.raises(DataError, match=r"input='byteplot'.*input='picture'"):
        load_label_set(write_files(tmp_path, "a/1.png", "b/2.PNG"))
    assert {row.input for row in load_label_set(tmp_path, input="picture").rows} == {"picture"}


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , ").replace("\n", "\n\n,,\n"),
        CLEAN_CSV.replace("path,label", "Path,LABEL").replace("benign", "BENIGN"),
        CLEAN_CSV.replace("/", "\\"),
        "My samples, 2021\n\n" + CLEAN_CSV,
        CLEAN_CSV.encode("utf-16"),
        CLEAN_CSV.replace(",", "\t").encode("utf-16"),
        CLEAN_CSV.encode("cp1252"),
        CLEAN_CSV.replace("\n", "\r"),
        '#####\n# A feed, "daily #\n' * 40 + "# " + CLEAN_CSV + "# Entries: 3, or so\n",
        "# columns: path,label\n" + CLEAN_CSV.replace("\nm/3", "\n#m/9.exe,malware,\nm/3"),
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    ],
)
def test_a_spreadsheet_export_equals_the_clean_label_file(tmp_path, content):
    clean = load_label_set(create_file(tmp_path / "clean.csv", CLEAN_CSV))
    assert [row.family for row in clean.rows] == ["", "Zé", "007"]
    assert load_label_set(create_file(tmp_path / "saved.csv", content)).rows == clean.rows


@given(st.text(st.characters(categories=["L", "N", "P", "S"])), st.sampled_from(",;\t"))
def test_any_family_name_is_kept_as_typed(tmp_path_factory, family, delimiter):
    assume(not is_placeholder(family) and not re.fullmatch(r"-?\d+[.,]0+", family))
    text = io.StringIO()
    rows = [["path", "label", "family"], ["a", "worm", family]]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    file = create_file(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue())
    assert load_label_set(file).rows[0].family == family


def test_other_columns_need_options(tmp_path):
    file = create_file(tmp_path / "trainLabels.csv", '"Id","Class"\n"01k",1\n"0Ac",2\n')
    with pytest.raises(DataError, match="has Id, Class"):
        load_label_set(file)
    columns = {"path": "Id", "label": "Class"}
    label_set = load_label_set(
        file, columns=columns, path_pattern="train/{}.bytes", input="hexdump"
    )
    assert label_set.rows[0].path == str(tmp_path / "train/01k.bytes")
    assert label_set.benign is None


@pytest.mark.parametrize(
    "text", ["2021-04-23", "2021-04-23T10:00:00Z", "2021/4/23", "23.04.2021", "4/23/2021 9:30"]
)
def test_an_unambiguous_date_is_parsed(tmp_path, text):
    file = create_file(tmp_path / "l.csv", f"path,label,date\na,worm,{text}")
    assert load_label_set(file).rows[0].date == date(2021, 4, 23)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,worm,03/04/2021", r"row 2: .*two ways; use ISO"),
        ("a,,", "row 2: the label is empty"),
        ("a,b.exe,worm,2021", "row 2: more cells"),
        ('a,"worm,\nb,worm,', "quote left open"),
    ],
)
def test_an_invalid_row_is_located(tmp_path, row, message):
    with pytest.raises(DataError, match=message):
        load_label_set(create_file(tmp_path / "l.csv", f"path,label,date\n{row}"))


def load_column(tmp_path, name, cells, **options):
    """Load a label file in which the column `name` has `cells`."""
    rows = [{"path": index, "label": "worm", name: cell} for index, cell in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return load_label_set(create_file(tmp_path / "l.csv", text.getvalue()), **options)


@pytest.mark.parametrize("label", ["-1", "-1.0", "unknown", "Unlabelled", "unlabeled", "#N/A", "?"])
def test_unlabeled_rows_are_dropped_and_counted(tmp_path, caplog, label):
    label_set = load_column(tmp_path, "label", ["benign", label, "worm", label])
    assert [row.label for row in label_set.rows] == ["benign", "worm"]
    assert f"2 rows left out as not labelled: {label}" in caplog.text


def test_minus_one_may_be_the_benign_class(tmp_path):
    label_set = load_column(tmp_path, "label", ["-1", "1", "-1.0"], benign="-1")
    assert [row.label for row in label_set.rows] == ["-1", "1", "-1"]
    assert label_set.benign == "-1"


@pytest.mark.parametrize(
    "label",
    [
        "benign.",
        "bening",
        "begnin",
        "Benigns",
        "clean",
        "goodware",
        "0",
        "undetected",
        "allowed",
        "trusted",
        "whitelist",
        "White-Listed",
        "allow_list",
        "not detected",
        "No threats found",
        "uninfected",
        "OK",
        "known good",
        "false positive",
        "clean_files",
        "trusted.",
    ],
)
def test_a_synonym_of_benign_is_rejected(tmp_path, label):
    with pytest.raises(DataError, match=f"row 4: '{label}' beside 'benign'"):
        load_column(tmp_path, "label", ["benign", "worm", label])


@pytest.mark.parametrize(
    "labels",
    [
        ("benign", "malign", "Benjamin", "not benign", "other"),
        ("normal", "abnormal"),
        ("non-malicious", "malicious"),
        ("class1", "class2"),
        ("0", "10", "1"),
        ("1", "0"),
        ("undetected", "detected"),
        ("trusted", "untrusted"),
        ("allowed", "disallowed", "denied"),
        ("whitelist", "blacklist"),
        ("benign", "Trustezeb", "WhiteSnake", "Okiru", "passwordstealer", "not-a-virus"),
    ],
)
def test_classes_that_only_resemble_the_benign_one_stay(tmp_path, labels):
    label_set = load_column(tmp_path, "label", labels, benign=labels[0])
    assert tuple(row.label for row in label_set.rows) == labels


def test_a_number_is_one_class_however_it_is_written(tmp_path, caplog):
    label_set = load_column(tmp_path, "label", ["0.0", "0", "1", "1,0", "0"], benign="0")
    assert [row.label for row in label_set.rows] == list("00110")
    assert "the label of 2 rows is merged" in caplog.text


@pytest.mark.parametrize("score", ["0.83", "0,83", "5e-05", "83%", "12/70"])
def test_scores_are_rejected_as_labels(tmp_path, score):
    with pytest.raises(DataError, match=f"row 3: the label '{score}' is a score"):
        load_column(tmp_path, "label", ["1.0", score])


@pytest.mark.parametrize("name", ["family", "group", "source"])
def test_placeholders_are_blanked_and_spellings_are_merged(tmp_path, caplog, name):
    placeholders = ["n/a", "NA", "None", "null", "nan", "unknown", "-", "SINGLETON:ab12"]
    rows = load_column(
        tmp_path, name, [*placeholders, "007", "7", "bifrose", "Bifrose", "Bifrose"]
    ).rows
    assert [getattr(row, name) for row in rows] == [""] * 8 + ["007", "7", *["Bifrose"] * 3]
    assert f"no {name} in 8 rows" in caplog.text
    assert "1 row is merged with another spelling: bifrose as Bifrose" in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        ("02.04.2021", "23.04.2021"),
        ("4/2/2021 9:30 PM", "4/23/2021"),
        ("4/2/21", "4/23/21"),
        ("1617321600", "1619218799.5"),
        ("1617321600000", "1619136000000"),
        ("44288", "44309,75"),
        ("20210402", "April 23, 2021"),
        ("2021-04-02 10:00:00 UTC", "Fri, 23 Apr 2021 10:00:00 GMT"),
    ],
)
def test_one_format_reads_a_whole_column_of_dates(tmp_path, cells):
    rows = load_column(tmp_path, "date", [*cells, "n/a"]).rows
    assert [row.date for row in rows] == [date(2021, 4, 2), date(2021, 4, 23), None]


@pytest.mark.parametrize("cells", [("23/04/2021", "04/23/2021"), ("44288", "1617321600")])
def test_dates_in_two_formats_are_refused(tmp_path, cells):
    with pytest.raises(DataError, match=f"row 3: .* another format than '{cells[0]}'"):
        load_column(tmp_path, "date", cells)


@given(st.lists(st.dates(date(1990, 1, 1), date(2060, 1, 1)), min_size=1), st.booleans())
def test_dates_are_parsed_correctly_or_rejected(dates, day_first):
    cells = [f"{day:%d/%m/%Y}" if day_first else f"{day:%m/%d/%Y}" for day in dates]
    if any(day.day > 12 for day in dates) or all(day.day == day.month for day in dates):
        assert parse_dates(cells, str) == dates
    else:
        with pytest.raises(DataError, match="two ways"):
            parse_dates(cells, str)


def test_a_sample_whose_name_starts_like_a_comment_stays(tmp_path, caplog):
    write_files(tmp_path, "#1.exe")
    file = create_file(tmp_path / "l.csv", "path,label\n#2.exe,worm\n#1.exe,worm\n# the end")
    assert [row.path for row in load_label_set(file).rows] == [str(tmp_path / "#1.exe")]
    assert "1 line among its rows left out as comments" in caplog.text


def test_symlinks_are_followed_and_skipped_entries_are_counted(tmp_path, caplog):
    root = (
        write_files(tmp_path, "d/benign/a", "d/worm/b", "d/worm/.git/c", "d/notes", "store/e") / "d"
    )
    links = {"more": "store", "up": ".", "twin": "d/benign", "self": "d/worm"}
    for name, target in links.items():
        (root / "worm" / name).symlink_to(tmp_path / target)
    paths = [row.path.removeprefix(f"{root}/") for row in load_label_set(root).rows]
    assert paths == ["benign/a", "worm/b", "worm/more/e"]
    for message in (
        "3 folders left out, which a link",
        "1 folder left out, hidden",
        "1 file left out",
    ):
        assert message in caplog.text


@pytest.mark.parametrize("benign", ["Other", "0", "goodware"])
def test_a_synonym_of_benign_is_rejected_beside_any_benign_class(tmp_path, benign):
    with pytest.raises(DataError, match=f"'trusted' beside '{benign}'"):
        load_column(tmp_path, "label", [benign, "worm", "trusted"], benign=benign)


@pytest.mark.parametrize("column", ["path", "family", "comment"])
@pytest.mark.parametrize("cell", ["a\nb", "a\r\nb", 'a\n# "b", c\n\nd'])
def test_a_quoted_cell_may_contain_line_breaks(tmp_path, column, cell):
    first_row = {"path": "1", "family": "f", "comment": "", "label": "worm", "date": "2021-04-23"}
    first_row[column] = cell
    text = io.StringIO()
    csv.writer(text).writerows([first_row, first_row.values(), ["2", "g", "", "worm", ""]])
    first, second = load_label_set(create_file(tmp_path / "l.csv", text.getvalue())).rows
    assert first.path == str(tmp_path / first_row["path"])
    assert first.family == first_row["family"]
    assert first.date == date(2021, 4, 23)
    assert second.family == "g"


@pytest.mark.parametrize("last_comment", ["disk", 'disk"', '"disk"'])
def test_a_stray_quote_does_not_absorb_later_rows(tmp_path, last_comment):
    write_files(tmp_path, "a", "b")
    text = f'path,label,comment\na,worm,"5 inch\nb,worm,{last_comment}\n'
    with pytest.raises(DataError, match=r"row 2: .*quote left open"):
        load_label_set(create_file(tmp_path / "l.csv", text))


def test_a_path_that_starts_like_a_comment_may_contain_exclamation_marks(tmp_path):
    root = write_files(tmp_path / "Rbot!gen", "#1.exe", "#2!x.zip")
    label_file = create_file(root / "l.csv", "path,label\n#1.exe,worm\n#2!x.zip!a.exe,worm\nb,worm")
    paths = [row.path.removeprefix(f"{root}/") for row in load_label_set(label_file).rows]
    assert paths == ["#1.exe", "#2!x.zip!a.exe", "b"]


def test_a_file_name_is_not_split_on_an_exclamation_mark(tmp_path):
    root = write_files(tmp_path, "Rbot!gen/a!._b", "Rbot!gen/c!Thumbs.db", "Rbot!gen/._d!e")
    rows = load_label_set(root).rows
    assert [row.path.removeprefix(f"{root}/Rbot!gen/") for row in rows] == ["a!._b", "c!Thumbs.db"]
    assert {row.label for row in rows} == {"Rbot!gen"}
