"""Tables as CSV and LaTeX."""

from malsight.reporting.exports import format_csv_table, format_latex_table
from malsight.reporting.tables import Table

TABLE = Table("50% of it", ["Family", "d"], [[r"=a_b&\input{x}%", "-0.50"], ["x;=1+1", "漢"]])


def test_csv_escapes_formulas_but_not_negative_numbers():
    assert format_csv_table(TABLE).split("\r\n") == [
        "Family,d",
        r"'=a_b&\input{x}%,-0.5",
        '"x;=1+1",漢',
        "",
    ]


def test_latex_escapes_commands_and_characters_outside_latin_1():
    assert format_latex_table(TABLE).splitlines() == [
        r"% 50\% of it",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Family & d \\",
        r"\midrule",
        r"=a\_b\&\textbackslash{}input\{x\}\% & -0.50 \\",
        r"x;=1+1 & \textbackslash{}u6f22 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_an_empty_header_is_omitted():
    table = Table("Notes", ["", ""], [["a", "b"]])
    assert format_csv_table(table) == "a,b\r\n"
    assert r"\midrule" not in format_latex_table(table)
