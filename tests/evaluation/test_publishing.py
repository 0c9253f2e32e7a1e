import csv
import json

from builders import create_file


def test_an_export_holds_tables_figures_predictions_and_curves(cli, labels, tmp_path):
    outcome = cli("compare", labels, "--recipe=atlas", "--folds=2", "--export", tmp_path / "out")
    assert outcome.code == 0
    assert "Paired t-test: F1" in outcome.out
    files = sorted((tmp_path / "out").iterdir())
    results = json.loads((tmp_path / "out" / "results.json").read_bytes())
    assert {"malsight", "Python", "numpy"} <= results["versions"].keys()
    assert len(results["curves"]["atlas"]) == 2
    assert {"precision", "recall", "f1"} <= results["models"][0]["deviations"].keys()
    figures = [file.read_bytes() for file in files if file.suffix == ".pdf"]
    assert figures
    for figure in figures:
        assert figure.startswith(b"%PDF")
        assert b"/Subtype /Image" not in figure
    latex_tables = {file.stem for file in files if file.suffix == ".tex"}
    assert latex_tables == {file.stem for file in files if file.match("table-*.csv")}
    (predictions,) = (tmp_path / "out").glob("predictions-*-atlas.csv")
    assert len(list(csv.DictReader(predictions.read_text("utf-8").splitlines()))) == 100


def test_an_export_replaces_only_an_export(cli, labels, model_file, tmp_path):
    command = "evaluate", labels, "--model", model_file, "--export", tmp_path
    assert cli(*command).code == 0
    assert cli(*command).code == 0  # it replaces the first export
    notes = create_file(tmp_path / "table-99-mine.tex", "mine")
    assert "table-99-mine.tex" in cli(*command).err
    assert notes.read_text() == "mine"
