"""Checks the manual and the public docstrings against the product."""

import doctest
import inspect
import json
import pickle
import pydoc
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import LAUNCHERS, create_file

import malsight

PROJECT_ROOT = Path(__file__).parent.parent
MANUAL_PAGES = [*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/**/*.md")]
METHODS_WITH_EXAMPLES = {
    "Model": ("scan", "scan_many", "scan_stream", "save", "threshold"),
    "Scanner": ("submit", "scan", "scan_many", "scan_stream"),
}


def find_public_callables():
    callables = {"Scanner": malsight.Scanner}
    for name in dir(malsight):
        if inspect.isfunction(getattr(malsight, name)):
            callables[name] = getattr(malsight, name)
    for class_name, method_names in METHODS_WITH_EXAMPLES.items():
        for name in method_names:
            callables[f"{class_name}.{name}"] = getattr(getattr(malsight, class_name), name)
    return callables


PUBLIC_CALLABLES = find_public_callables()


@pytest.fixture(scope="module")
def reference():
    """The namespace of scripts/reference.py."""
    return SimpleNamespace(**runpy.run_path(str(PROJECT_ROOT / "scripts" / "reference.py")))


@pytest.fixture(scope="module")
def example_directory(labels, tmp_path_factory):
    """A directory with the files that the docstrings' examples name."""
    directory = shutil.copytree(labels.parent, tmp_path_factory.mktemp("examples") / "files")
    for name in ("setup.exe", "downloads/setup.exe", "downloads/library.dll"):
        create_file(directory / name, LAUNCHERS[0].read_bytes())
    malsight.index(directory / "setup.exe", directory / "known.index")
    return directory


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_pages_are_current(reference):
    expected_pages = reference.render_pages()
    for filename, expected in expected_pages.items():
        assert (PROJECT_ROOT / "docs" / filename).read_text("utf-8") == expected


def test_the_reference_pages_list_options_parameters_and_errors(reference):
    pages = reference.render_pages()
    assert "`--ignore-unsupported`" in pages["commands.md"]
    assert "| `clamd_group` | `None` |" in pages["python.md"]
    assert "**Raises** `MalsightError`" in pages["python.md"]


def test_every_link_has_a_target():
    links = [
        (page, link)
        for page in MANUAL_PAGES
        for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 40
    for page, link in links:
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), (page, link)
        if anchor:
            assert anchor in list_anchors(target), (page, link)


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_a_public_function_documents_its_parameters(reference, name):
    function = PUBLIC_CALLABLES[name]
    _, sections = reference.parse_docstring(function)
    documented_names = reference.parse_section_items(sections.get("Args", ""))
    expected_names = inspect.signature(function).parameters.keys() - {"self"}
    assert {name.lstrip("*") for name in documented_names} == expected_names


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_the_example_of_a_public_function_runs(name, example_directory, monkeypatch):
    monkeypatch.chdir(example_directory)
    docstring = PUBLIC_CALLABLES[name].__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"malsight": malsight}, name, "", 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 0
    assert results.failed == 0


def test_help_shows_the_whole_interface():
    help_text = pydoc.render_doc(malsight, renderer=pydoc.plaintext)
    for name in set(dir(malsight)) - {"__version__"}:
        assert f"{name}(" in help_text
    assert {"Scanner", "DataError", "evaluate"} <= set(malsight.__all__)


def test_an_evaluation_has_attributes_and_is_serializable(model, labels):
    evaluation = malsight.evaluate(labels, model=model)
    assert isinstance(evaluation, malsight.Evaluation)
    assert evaluation.overlap.copies == 100
    assert evaluation["overlap"]["copies"] == 100
    assert json.loads(json.dumps(evaluation)) == evaluation
    assert pickle.loads(pickle.dumps(evaluation)) == evaluation


def test_functions_accept_model_and_recipe_objects(model, labels, tmp_path):
    recipe = malsight.load_recipe(quick=True)
    trained_model = malsight.train(labels, recipe=recipe)
    index = malsight.index(labels.parent / "beta", tmp_path / "index", model=trained_model)
    assert len(index) == 20
    for renderer in (trained_model, recipe, model.path):
        assert not next(malsight.render_files(LAUNCHERS[0], tmp_path, renderer)).error


def test_an_error_names_keywords_in_python_and_options_in_the_command(cli, labels):
    with pytest.raises(malsight.DataError, match=r"^give either folds or test_size$"):
        malsight.evaluate(labels, folds=2, test_size=0.5)
    assert "--folds or --test-size" in cli("evaluate", labels, "--folds=2", "--test-size=.5").err
