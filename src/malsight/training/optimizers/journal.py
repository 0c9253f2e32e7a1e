"""Record each trial, so that a repeated candidate is free and an interrupted search resumes."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from malsight.errors import CandidateError, MalsightError, format_error
from malsight.parallel import Workers

type Trial = dict[str, Any]
"""`candidate`, `error`, `seconds`, and any other measurements."""


class Journal:
    """One line of JSON for each trial. A search is seeded, so a rerun proposes the same ones.

    Attributes:
        trials: Each trial, by its candidate's JSON.
    """

    def __init__(self, path: Path | None = None) -> None:
        """Open the journal at `path`, or keep one in memory if that is None."""
        self._path = path
        self.trials: dict[str, Trial] = {}
        if path and path.exists():
            self._load(path)

    def run_trials(
        self, measure: Callable[[Any], Trial], candidates: Sequence[object], workers: Workers
    ) -> Iterator[Trial]:
        """Measure the candidates that are new.

        Args:
            measure: Returns a candidate's `error`, and any other measurements.
            candidates: Values of JSON types.
            workers: Where `measure` runs.

        Yields:
            The trial of each candidate, in order.

        Raises:
            MalsightError: If the journal cannot be written.
        """
        keys = [json.dumps(candidate) for candidate in candidates]
        new_candidates = {
            key: candidate
            for key, candidate in zip(keys, candidates, strict=True)
            if key not in self.trials
        }
        new_trials = workers.map_large(partial(_run_trial, measure), new_candidates.values())
        for key in keys:
            if key not in self.trials:
                self.trials[key] = next(new_trials)
                self._append(self.trials[key])
            yield self.trials[key]

    def _load(self, path: Path) -> None:
        """Read the complete lines, and remove a last one that an interruption truncated."""
        data = path.read_bytes()
        complete_size = data.rfind(b"\n") + 1
        for line in data[:complete_size].splitlines():
            trial = json.loads(line)
            self.trials[json.dumps(trial["candidate"])] = trial
        with path.open("r+b") as file:
            file.truncate(complete_size)

    def _append(self, trial: Trial) -> None:
        if not self._path:
            return
        try:
            with self._path.open("a") as file:
                file.write(json.dumps(trial) + "\n")
        except OSError as error:
            raise MalsightError(f"cannot write {self._path}: ", error) from error


def _run_trial(measure: Callable[[Any], Trial], candidate: object) -> Trial:
    """Measure and time one candidate. One that fails gets an infinite error."""
    start_time = time.perf_counter()
    try:
        measurements = measure(candidate)
    except (CandidateError, ArithmeticError, MemoryError) as error:
        measurements = {"error": math.inf, "failure": format_error(error)}
    if math.isnan(measurements["error"]):
        measurements = {"error": math.inf, "failure": "its error is not a number"}
    return {"candidate": candidate, **measurements, "seconds": time.perf_counter() - start_time}
