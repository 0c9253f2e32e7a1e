"""Pages from templates."""

import subprocess
import sys

from builders import LAUNCHERS

from malsight.reporting.images import ImageGroup, ReportImage
from malsight.reporting.pages import write_report_page
from malsight.reporting.tables import Table

HOSTILE_TEXT = '"></title></td><script>alert(1)</script>{{ 7 * 7 }}&amp;\u202e\udcff'
DISPLAYED_TEXT = r'"></title></td><script>alert(1)</script>{{ 7 * 7 }}&amp;\u202e\udcff'


def test_all_text_is_escaped(page, tmp_path):
    sections = [
        Table(HOSTILE_TEXT, [HOSTILE_TEXT], [[HOSTILE_TEXT]]),
        ImageGroup(HOSTILE_TEXT, [ReportImage(HOSTILE_TEXT, b"", 100, captioned=True)]),
        ImageGroup("An empty group", []),
    ]
    write_report_page(tmp_path / "r.html", HOSTILE_TEXT, sections)
    page.goto((tmp_path / "r.html").as_uri())
    assert page.title() == DISPLAYED_TEXT
    assert page.locator("h1, h2, th, td, figcaption").all_inner_texts() == [DISPLAYED_TEXT] * 6
    assert page.get_attribute("img", "alt") == DISPLAYED_TEXT
    assert page.locator("script").count() == 0


def test_a_report_replaces_an_earlier_one(tmp_path):
    write_report_page(tmp_path / "r.html", "First", [])
    write_report_page(tmp_path / "r.html", "Second", [])
    assert "<h1>Second</h1>" in (tmp_path / "r.html").read_text()


def test_a_plain_scan_does_not_import_jinja2():
    command = [sys.executable, "-X", "importtime", "-m", "malsight", "scan", LAUNCHERS[0]]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "malsight.scanning" in import_log
    assert "jinja2" not in import_log
