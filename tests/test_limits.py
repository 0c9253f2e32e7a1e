"""Small inputs that could take gigabytes, each under a limit on memory and on processor time."""

import os

import pytest
from builders import LAUNCHERS, create_file
from PIL import Image
from services import run_with_resource_limits


def test_a_sandbox_report_of_nested_brackets(tmp_path):
    create_file(tmp_path / "r.json", '{"a":' + "[" * 100_000)
    code = (
        "from malsight.parsers.sandbox import parse_sandbox_report; "
        "parse_sandbox_report(open('r.json', 'rb'), '')"
    )
    assert "deeper than the limit of 200" in run_with_resource_limits(tmp_path, code=code).stderr


@pytest.mark.parametrize("size", [200 << 20, 300 << 20, None])
def test_a_label_file_that_is_not_a_table(tmp_path, size):
    if size:
        os.truncate(create_file(tmp_path / "big.csv", "no table\n" * 200_000), size)
    process = run_with_resource_limits(
        tmp_path, "index", "-o", "i", "--labels", "big.csv" if size else "/dev/zero"
    )
    expected = "limit of 268,435,456" if size == 300 << 20 else "needs the columns"
    assert expected in process.stderr


@pytest.mark.parametrize("command", [("scan", "--files-from"), ("recipes",)])
def test_an_endless_list_or_recipe(tmp_path, command):
    assert (
        "larger than the limit"
        in run_with_resource_limits(tmp_path, *command, "/dev/zero", extra_megabytes=400).stderr
    )


@pytest.mark.parametrize("text", ["a." * 100_000 + "a = 1", "a = " + "[" * 100_000], ids="ab")
def test_a_recipe_that_nests(tmp_path, text):
    assert (
        "nest too deeply"
        in run_with_resource_limits(tmp_path, "recipes", create_file(tmp_path / "r", text)).stderr
    )


def test_a_palette_image_costs_its_pixels(tmp_path):
    image = Image.new("P", (10_000, 10_000))
    image.putpalette([7, 7, 7, 9, 9, 9])
    image.save(tmp_path / "p.png")
    assert (tmp_path / "p.png").stat().st_size < 20_000
    scan = ("scan", "p.png", LAUNCHERS[0], "--input=byteplot", "--jobs=1")
    process = run_with_resource_limits(tmp_path, *scan, extra_megabytes=300)
    assert "type other" in process.stdout
    assert "Warning" not in process.stderr
    assert (
        "--max-size"
        in run_with_resource_limits(tmp_path, *scan, "--max-size=1M", extra_megabytes=100).stdout
    )
