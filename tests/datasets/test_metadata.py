import csv
import io
from datetime import date

import pytest
from builders import create_file
from hypothesis import given
from hypothesis import strategies as st

from malsight.datasets import load_label_set
from malsight.datasets.labels.csv_records import CsvParser, iter_lines

HASHES = ["a" * 64, "b" * 64, "c" * 64]
EXPECTED = [(f"family{day}", date(2021, 4, day)) for day in (1, 2, 3)]


def look_up_hashes(tmp_path, text):
    create_file(tmp_path / "data/worm/a", "x")
    table = load_label_set(
        tmp_path / "data", metadata=create_file(tmp_path / "m.csv", text)
    ).metadata
    return table.look_up_samples([[digest] for digest in HASHES])


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("comment", ["one\ntwo", 'a,"b"\r\n\r\n# c,\n', f"see\n{HASHES[2]}\nor so"])
def test_a_quoted_cell_may_contain_line_breaks(tmp_path, position, delimiter, comment):
    rows = [["sha256", "family", "date"]]
    rows += [[digest, *values] for digest, values in zip(HASHES, EXPECTED, strict=True)]
    for row, cell in zip(rows, ["analyst's\ncomment", comment, comment, ""], strict=True):
        row.insert(position, cell)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    assert look_up_hashes(tmp_path, text.getvalue()) == EXPECTED


@pytest.mark.parametrize("second_name", ["b.exe", '"b.exe', 'b.exe"', '"b.exe"'])
def test_a_stray_quote_affects_no_row(tmp_path, second_name):
    lines = ["sha256,name,family,date"]
    names = ['"a.exe', second_name, "c.exe"]
    for digest, name, (family, day) in zip(HASHES, names, EXPECTED, strict=True):
        lines.append(f"{digest},{name},{family},{day}")
    assert look_up_hashes(tmp_path, "\n".join(lines)) == EXPECTED


@given(
    st.lists(st.lists(st.text('a,;"# \r\n'), min_size=1, max_size=4), max_size=5),
    st.sampled_from(",;\t"),
)
def test_the_parser_reads_whatever_the_csv_module_writes(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    parser = CsvParser(delimiter, is_comment=lambda line: False)
    records = list(parser.iter_records(iter_lines(text.getvalue())))
    stripped_rows = [[cell.strip() for cell in row] for row in rows]
    assert [record.cells for record in records] == [row for row in stripped_rows if any(row)]
    assert not any(record.has_stray_quote for record in records)
