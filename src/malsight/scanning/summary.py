"""Counts the results of a scan, for its summary and its exit code."""

from collections import Counter
from collections.abc import Container

from malsight.result import CONTENT_FLAGS, VERDICTS, Flag, Result, Verdict
from malsight.scanning.aggregation import get_category
from malsight.text import format_count

COUNTED_FLAGS: dict[Flag, str] = {
    "unfamiliar": "unfamiliar (of a kind for which the model saw no malware)",
    "truncated": "truncated",
    "packed": "packed",
    **{flag: flag for flag in CONTENT_FLAGS},
}
_EXIT_CODES = {"malicious": 1, "error": 2, "unopened": 3, "classified": 3, "unsupported": 3}


class ScanSummary:
    """The counts of a scan's files, members, verdicts and flags.

    Attributes:
        file_count: The number of files that were given to the scan or found in directories. The
            caller counts them, since an archive has no result of its own.
        member_count: The number of members that have a result.
        verdicts: The number of results with each verdict.
        flags: The number of results with each flag.
    """

    def __init__(self) -> None:
        self.file_count = 0
        self.member_count = 0
        self.verdicts: Counter[Verdict] = Counter()
        self.flags: Counter[Flag] = Counter()
        self._categories: Counter[str] = Counter()
        self._first_paths: dict[str, str] = {}
        self._latest_paths_by_depth: dict[int, str] = {}

    def add(self, result: Result) -> None:
        """Count one result.

        Args:
            result: The next result of the scan.
        """
        category = get_category(result)
        self._categories[category] += 1
        self._first_paths.setdefault(category, result.path)
        self.verdicts[result.verdict] += 1
        self.flags.update(result.flags)
        if not result.depth:
            self._latest_paths_by_depth.clear()
            return
        # A member's own result may be followed, after those of its members, by an error.
        is_repeated = self._latest_paths_by_depth.get(result.depth) == result.path
        if not (is_repeated and category in ("error", "unopened")):
            self.member_count += 1
        self._latest_paths_by_depth[result.depth] = result.path

    def get_exit_code(self, lenient: bool = False) -> int:
        """Return the exit code of the scan. 0, 1 and 2 have the meanings of clamscan's.

        Args:
            lenient: Whether to return 0 despite files of unsupported types, or no files.

        Returns:
            1 for a malicious sample; otherwise 2 for an error or no sample; otherwise 3 if a
            sample has no score; otherwise 0.
        """
        category = self._find_deciding_category(lenient)
        if category:
            return _EXIT_CODES[category]
        return 0 if self.verdicts or lenient else 2

    def format_counts(self, seconds: float) -> str:
        """Format the line that ends a scan.

        Args:
            seconds: The duration of the scan.

        Returns:
            The numbers of files and members, of each verdict, and of some flags.
        """
        if not self.verdicts:
            return "No samples were found."
        scanned = format_count(self.file_count, "file")
        if self.member_count:
            scanned += f" and {format_count(self.member_count, 'member')}"
        counts = [
            f"{self._categories[category]:,} {category}"
            for category in (*VERDICTS, "unopened")
            if self._categories[category]
        ]
        sentences = [f"{scanned} in {seconds:.1f} s: {', '.join(counts)}."]
        for flag, description in COUNTED_FLAGS.items():
            if self.flags[flag]:
                sentences.append(f"{self.flags[flag]:,} {description}.")
        return " ".join(sentences)

    def explain_exit_code(self, printed_categories: Container[str], lenient: bool) -> str | None:
        """Explain an exit code for which no printed result accounts.

        Args:
            printed_categories: The category of each result that was printed.
            lenient: Whether files of unsupported types leave the exit code at 0.

        Returns:
            A line that names a result behind the exit code, or None if none is needed.
        """
        category = self._find_deciding_category(lenient)
        if category is None or category in printed_categories:
            return None
        return (
            f"Exit code {_EXIT_CODES[category]}: {self._categories[category]:,} {category}, "
            f"such as {self._first_paths[category]} (--only {category} lists them)."
        )

    def _find_deciding_category(self, lenient: bool) -> str | None:
        for category in _EXIT_CODES:
            if self._categories[category] and not (lenient and category == "unsupported"):
                return category
        return None
