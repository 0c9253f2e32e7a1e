"""What `scan` prints: the selected results, the summary, and CSV."""

import csv
import io
from pathlib import Path

import pytest
from builders import create_file, make_class_bytes, make_mail, make_pe, make_zip
from hypothesis import given
from hypothesis import strategies as st

from malsight.io.csv_rows import format_csv_row

MALICIOUS = make_pe(make_class_bytes("beta", 0))
BENIGN = make_pe(make_class_bytes("benign", 0)[:2000])
UNOPENED = b"\x04\x22\x4d\x18\x60\x40\x82" + bytes(99)  # an LZ4 frame


@pytest.fixture
def scan(cli, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("scan", "--model", model_file, *arguments)


def parse_text_output(output):
    """Return the verdict and the path of each line."""
    return [(line.split()[0], line[19:].split("  ")[0]) for line in output.splitlines()]


def test_text_lists_named_files_and_what_needs_action_in_directories(scan):
    create_file(Path("named"), BENIGN)
    create_file(Path("in/benign"), BENIGN)
    create_file(Path("in/benign.zip"), make_zip({"p": BENIGN}))
    create_file(Path("in/malicious"), MALICIOUS)
    outcome = scan("named", "in")
    assert parse_text_output(outcome.out) == [
        ("undetected", "named"),
        ("malicious", "in/malicious"),
    ]
    assert "malicious  family beta" in outcome.out


def test_each_named_file_shows_its_worst_result(scan):
    create_file(Path("a.zip"), make_zip({"notes": "text", "p": BENIGN}))
    create_file(Path("mail.eml"), make_mail(p=BENIGN))
    create_file(Path("b.zip"), make_zip({"p": BENIGN, "q": MALICIOUS}))
    create_file(Path("c.zip"), make_zip({"notes": "text"}))
    create_file(Path("list"), "c.zip\n")
    assert parse_text_output(scan("a.zip", "mail.eml", "b.zip", "--files-from=list").out) == [
        ("undetected", "a.zip!p"),
        ("unsupported", "mail.eml"),
        ("undetected", "mail.eml!p"),
        ("malicious", "b.zip!q"),
        ("unsupported", "c.zip!notes"),
    ]


def test_the_output_accounts_for_the_exit_code(scan):
    create_file(Path("a.zip"), make_zip({"notes": "text", "p": BENIGN}))
    outcome = scan("a.zip")
    assert outcome.code == 3
    assert "Exit code 3: 1 unsupported, such as a.zip!notes (--only unsupported" in outcome.err
    assert "Exit code 2: 1 error, such as missing" in scan("missing", "--only=malicious").err
    assert "Exit code" not in scan("a.zip", "--ignore-unsupported").err
    assert "Exit code" not in scan("a.zip", "missing").err


def test_files_and_members_are_counted_apart(scan):
    create_file(Path("in/a.zip"), make_zip({"p": BENIGN, "b.zip": make_zip({"q": "1", "r": "2"})}))
    create_file(Path("in/p"), BENIGN)
    assert scan("in").err.startswith("2 files and 3 members in ")
    assert scan("in/p", "in/p").err.startswith("2 files in ")


@pytest.mark.parametrize("word", ["malicious", "unopened", "unfamiliar", "truncated"])
def test_only_takes_the_words_of_the_summary(scan, word):
    create_file(Path("in/malicious"), MALICIOUS)
    create_file(Path("in/unopened"), UNOPENED)
    create_file(Path("in/unfamiliar"), make_pe(make_class_bytes("benign", 0)[:2000], bits=64))
    create_file(Path("in/truncated"), BENIGN[:700])
    outcome = scan("in", "--only", word)
    assert f"1 {word}" in outcome.err
    assert [path for _, path in parse_text_output(outcome.out)] == [f"in/{word}"]


def is_formula(cell):
    return cell.lstrip(" ").startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_member_name_stays_one_text_cell(scan, separator):
    create_file(Path("a;=2.zip"), make_zip({"x;=1+1": "text"}))
    output = scan("a;=2.zip", "--format=csv").out
    _, row = csv.reader(io.StringIO(output), delimiter=separator)
    assert row[0].startswith("a;=2.zip!x;=1+1")
    assert not any(map(is_formula, row))


@given(st.lists(st.lists(st.text('a;,=+-@" \t\r\n'), min_size=2, max_size=3), max_size=3))
def test_no_separator_exposes_a_formula(rows):
    text = "".join(f"{format_csv_row(row)}\r\n" for row in rows)
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            assert not any(map(is_formula, row))
    parsed_rows = csv.reader(io.StringIO(text, newline=""))
    assert [[cell.replace("'", "") for cell in row] for row in parsed_rows] == rows
