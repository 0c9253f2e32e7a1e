"""The reports of scans, clusters and evaluations, in a browser."""

import csv
import hashlib
import io
import json

import pytest
from browser_actions import (
    assert_tab_order_is_complete,
    choose_option,
    list_unreadable_cells,
    read_download,
    type_text,
)
from builders import LAUNCHERS, create_file, make_class_bytes, make_pe, make_zip

import malsight
from malsight.analysis.result_reports import write_scan_report
from malsight.result import Result
from malsight.samples import SampleReader

PROGRAM = LAUNCHERS[0].read_bytes()


def list_names(page):
    return page.locator("td.path .name").all_inner_texts()


@pytest.fixture
def cluster_outcome(cli, page, tmp_path):
    """Cluster three similar programs, a singleton and a text, and open the report."""
    for index in range(3):
        create_file(tmp_path / "in" / f"a{index}", PROGRAM + b"x" * index)
    create_file(tmp_path / "in" / "singleton", make_pe(make_class_bytes("beta", 0)))
    create_file(tmp_path / "in" / "text", "text")
    outcome = cli("cluster", tmp_path / "in", "--format=jsonl", "--report", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    return outcome


def test_a_scan_report_is_worst_first_and_escapes_names(cli, model_file, page, tmp_path):
    create_file(tmp_path / "in" / "a", "text")
    create_file(tmp_path / "in" / "b", make_pe(make_class_bytes("benign", 0)[:2000]))
    create_file(
        tmp_path / "in" / "x<" / "script><img src=x onerror=alert(1)>",
        make_pe(make_class_bytes("beta", 0)),
    )
    outcome = cli("scan", tmp_path / "in", "--model", model_file, "--report", tmp_path / "r.html")
    assert outcome.code == 1
    page.goto((tmp_path / "r.html").as_uri())
    verdicts = page.locator("td.verdict").all_inner_texts()
    assert verdicts == ["malicious", "undetected", "unsupported"]
    assert "x</script><img src=x" in page.locator("td.path").first.inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [40, 40, 40]
    assert cli("scan", tmp_path / "in", "--report", tmp_path / "in" / "a").code == 2


def test_members_are_grouped_under_their_root_and_found_by_its_hash(cli, page, tmp_path):
    archive = make_zip({"a.exe": PROGRAM, "notes": "text"})
    create_file(tmp_path / "in" / "x", "a file whose path is a prefix of the archive's")
    archive_path = create_file(tmp_path / "in" / "x!y" / "a.zip", archive)
    cli("scan", tmp_path / "in", "--report", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    assert list_names(page) == [str(archive_path), "a.exe", "notes", str(tmp_path / "in" / "x")]
    type_text(page, "#search", hashlib.sha256(archive).hexdigest())
    assert page.inner_text("#count") == "2 results match"
    assert list_names(page) == [str(archive_path), "a.exe", "notes"]
    assert_tab_order_is_complete(page)


def test_the_csv_export_has_the_text_cells_of_the_command(cli, page, tmp_path):
    names = ["x;=1+1", "a;", 'b;"=c', "d\t@e", "f\n-g", "h,i", "=j"]
    archive = make_zip({name: name for name in names})
    archive_path = create_file(tmp_path / "k;=2+2.zip", archive)
    outcome = cli("scan", archive_path, "--format=csv", "--report", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    exported_text = read_download(page, page.get_by_role("button", name="Export CSV").click)
    assert sorted(exported_text.splitlines()) == sorted(outcome.out.splitlines())
    rows = csv.reader(io.StringIO(exported_text), delimiter=";")
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "@", "-"))]


def test_a_scan_report_is_readable_at_390_pixels(page, cli, model_file, tmp_path):
    members = {"m" * 80: make_pe(make_class_bytes("beta", 0)), "notes": "text"}
    create_file(tmp_path / "in" / ("n" * 120), make_zip(members))
    cli("scan", tmp_path / "in", "--model", model_file, "--report", tmp_path / "r.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator("td.family").first.text_content() == "beta"
    assert list_unreadable_cells(page, ".results td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_ten_thousand_results_can_be_sorted_and_filtered(page, tmp_path):
    results = [
        Result(
            path=f"f{index}",
            root_path=f"f{index}",
            verdict="undetected" if index % 100 else "malicious",
            score=index / 1e4,
            model="",
        )
        for index in range(10_000)
    ]
    write_scan_report(results, tmp_path / "r.html", SampleReader(), "")
    page.goto((tmp_path / "r.html").as_uri())
    paths = page.locator("td.path")
    assert paths.count() == 200
    assert paths.first.inner_text() == "f9900"
    page.get_by_role("button", name="score").press("Enter")
    assert paths.first.inner_text() == "f0"
    page.get_by_role("button", name="score").press("Enter")
    page.click("#more")
    assert paths.count() == 400
    assert paths.first.inner_text() == "f9999"
    choose_option(page, "#filter", "malicious")
    for query in ("F12", "0.120"):
        type_text(page, "#search", query)
        assert paths.all_inner_texts() == ["f1200"]
    page.goto("data:,")
    page.go_back()
    assert paths.all_inner_texts() == ["f1200"]


def test_the_cluster_command_groups_a_directory(cluster_outcome, page, tmp_path):
    cluster_numbers = [json.loads(line)["cluster"] for line in cluster_outcome.out.splitlines()]
    assert cluster_numbers == [1, 1, 1, None, None]
    assert "1 cluster and 1 loner among 4 files; 1 left out" in cluster_outcome.err
    assert [text for text in page.locator("td.files").all_inner_texts() if text] == ["3", "1", "1"]
    choose_option(page, "#filter", "loners")
    assert list_names(page) == ["Loners", str(tmp_path / "in/singleton")]


@pytest.mark.usefixtures("cluster_outcome")
def test_searching_for_a_cluster_finds_its_members(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    assert list_unreadable_cells(page, ".results td") == []
    type_text(page, "#search", "Cluster 1")
    assert page.inner_text("#count") == "3 results match"
    assert list_names(page) == ["Cluster 1", *(str(tmp_path / f"in/a{n}") for n in range(3))]


def test_an_evaluation_report_shows_its_charts(labels, page, tmp_path):
    create_file(tmp_path / "more" / "malware" / "mislabeled", PROGRAM)
    malsight.evaluate([labels, tmp_path / "more"], quick=True, folds=2, report=tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.get_by_alt_text("ROC", exact=True).is_visible()
