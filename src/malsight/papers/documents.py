"""The result of `reproduce`, and its tables."""

from collections.abc import Iterator

from malsight.document import Document
from malsight.reporting.tables import Table, build_notes_tables


class ReproducedRow(Document):
    """One method's results in one comparison, and the paper's claims for it.

    `balanced_accuracy` is the mean over classes. `ours` is true if the paper has no such study.
    """

    study: str
    name: str
    accuracy: float
    deviation: float | None
    claimed: str | None
    balanced_accuracy: float
    claimed_balanced_accuracy: str | None
    ours: bool


class Reproduction(Document):
    """The result of `reproduce`. `hours` is the estimate of its training time.

    `rivals` has the mean over classes that the paper quotes for other methods, which are not run.
    """

    paper: str
    its_data: str
    data_source: str
    quick: bool
    hours: float
    rows: list[ReproducedRow]
    rivals: dict[str, str]
    notes: list[str]


def build_named_tables(reproduction: Reproduction) -> dict[str, Table]:
    """Tabulate a reproduction that has rows.

    Args:
        reproduction: The result of `reproduce`.

    Returns:
        The claims, any rivals and the caveats, by the stem of their exported files.
    """
    tables = {"claims": _build_claims_table(reproduction)}
    if reproduction.rivals:
        rows = [[name, claim] for name, claim in reproduction.rivals.items()]
        header = ["Method", "Mean over classes"]
        tables["rivals"] = Table("The paper's rivals, as it quotes them", header, rows)
    (tables["notes"],) = build_notes_tables("Notes", reproduction.notes)
    return tables


def build_reproduction_tables(reproduction: Reproduction) -> Iterator[Table]:
    """Tabulate a reproduction.

    Args:
        reproduction: The result of `reproduce`.

    Yields:
        The claims table, any rivals and the caveats; nothing if only the time was estimated.
    """
    if reproduction.rows:
        yield from build_named_tables(reproduction).values()


def _build_claims_table(reproduction: Reproduction) -> Table:
    rows = []
    for row in reproduction.rows:
        accuracy = f"{row.accuracy:.2%}"
        if row.deviation:
            accuracy += f" ± {100 * row.deviation:.2f}"
        study = f"{row.study} (ours)" if row.ours else row.study
        class_means = f"{row.balanced_accuracy:.2%}", row.claimed_balanced_accuracy or ""
        rows.append([study, row.name, accuracy, row.claimed or "", *class_means])
    header = ["Comparison", "Method", "Measured", "Claimed", "Mean over classes", "Claimed mean"]
    return Table(f"{reproduction.paper}: accuracy", header, rows)
