"""Runs the commands of each tutorial on small synthetic data."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builders import create_file, make_class_bytes, make_pe, make_zip
from records import create_ember_directory

import malsight
from malsight.evaluation import compare

TUTORIAL_DIRECTORY = Path(__file__).parent.parent / "docs" / "tutorials"
SEARCH_SETTINGS = {"search.population": 4, "search.budget": 4}
NETWORK_SETTINGS = {"encoder.name": "builders:build_tiny_network", "renderer.size": 16, "epochs": 1}
REDUCED_SETTINGS_BY_RECIPE = {
    "grayscale": NETWORK_SETTINGS,
    "volume-gray": {"renderer.depth": 4, "renderer.size": 8, "channels": [4], "epochs": 1},
    "hrt-igoa": {"branches": "transformer", "width": 8, "patch": 8, "epochs": 1, **SEARCH_SETTINGS},
    "vgg-aro": NETWORK_SETTINGS | SEARCH_SETTINGS | {"feature_map": False},
    "fbam": {"renderer.size": 16, "epochs": 1},
}


def find_code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


@pytest.fixture
def run_tutorial(cli, tmp_path, monkeypatch):
    """A function that writes a tutorial's files, and returns its malsight commands' outcomes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_commands(filename):
        markdown = (TUTORIAL_DIRECTORY / filename).read_text("utf-8")
        for name, content in re.findall(
            r"```\w+\n(?:#|//) (\w+\.\w+)\n(.*?)```", markdown, re.DOTALL
        ):
            create_file(tmp_path / name, content)
        for content in find_code_blocks(markdown, "csv"):
            create_file(tmp_path / "incoming.csv", content)
        outcomes = []
        for line in "".join(find_code_blocks(markdown, "sh")).splitlines():
            if line.startswith("malsight "):
                outcome = cli(*shlex.split(line)[1:])
                assert outcome.code != 2, (line, outcome.err)
                outcomes.append(outcome)
            else:
                command = re.sub("^python", shlex.quote(sys.executable), line)
                subprocess.run(command, shell=True, check=True)
        return outcomes

    return run_commands


def test_triage(run_tutorial):
    scan, explain, scan_with_deny_list, _, similar, *mail_outcomes = run_tutorial("triage.md")
    assert scan.code == 3
    assert scan_with_deny_list.code == 1
    assert "For malware" in explain.out
    assert "invoice.zip!invoice.exe" in similar.out
    mail_scan, script_sheet, rule_scan, extraction = mail_outcomes
    assert "Invoice.pdf.vbs  [script misleading_name]" in mail_scan.out
    assert "https://example.com/pay" in script_sheet.out
    assert "it matches Invoice_Campaign" in rule_scan.out
    assert extraction.err == "3 files in members/\n"


def test_current_model(run_tutorial, tmp_path):
    create_ember_directory(tmp_path / "ember2024")
    for index in range(100):
        create_file(
            tmp_path / "known-good" / str(index), make_pe(make_class_bytes("benign", 500 + index))
        )
    create_file(tmp_path / "downloads/a.exe", make_pe(make_class_bytes("alpha", 700)))
    create_file(tmp_path / "incoming/a.exe", make_pe(make_class_bytes("alpha", 701)))
    create_file(
        tmp_path / "incoming/b.zip", make_zip({"b.exe": make_pe(make_class_bytes("beta", 702))})
    )
    _, scan, *_, retraining, comparison = run_tutorial("current-model.md")
    assert scan.code == 1
    assert "came from the store" in retraining.err
    assert "The two models" in comparison.out
    assert malsight.load("current.malsight").name != malsight.load("next.malsight").name


def test_own_method(run_tutorial, labels, tmp_path, monkeypatch):
    shutil.copytree(labels.parent, tmp_path, dirs_exist_ok=True)
    create_file(tmp_path / "downloads/a.exe", make_pe(make_class_bytes("beta", 999)))
    load_full_recipe = compare.load_training_recipe

    def load_reduced_recipe(data, name, settings, *arguments):
        reduced_settings = settings | REDUCED_SETTINGS_BY_RECIPE.get(name, {})
        return load_full_recipe(data, name, reduced_settings, *arguments)

    monkeypatch.setattr(compare, "load_training_recipe", load_reduced_recipe)
    _, comparison, _, scan = run_tutorial("own-method.md")
    for recipe_name in ("dilated", *REDUCED_SETTINGS_BY_RECIPE):
        assert recipe_name in comparison.out
    assert "t-test" not in comparison.out  # There is only one fold.
    assert list((tmp_path / "out").glob("table-*.tex"))
    assert scan.code == 1
