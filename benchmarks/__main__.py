"""Usage: python -m benchmarks DIRECTORY [NAME...]. DIRECTORY caches the downloaded programs."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.programs import fetch_programs

# The benchmark NAME is the generator `benchmark_NAME` in its module, and yields lines of text.
_DEFAULT_BENCHMARKS = {
    "peers": "scanning",
    "sizes": "scanning",
    "cores": "scanning",
    "start": "scanning",
    "commands": "commands",
    "archives": "archives",
    "service": "http_service",
    "clamd": "clamd",
    "recipes": "recipes",
    "loading": "recipes",
    "attention": "recipes",
    "groups": "components",
    "index": "components",
    "sandbox": "components",
    "mutations": "robustness",
    "limits": "robustness",
    "growth": "robustness",
}
_SLOW_BENCHMARKS = {
    "million": "scale",
    "thrember": "scale",
    "store": "scale",
    "clusters": "scale",
    "soak": "soak",
}
_MODULE_BY_BENCHMARK = _DEFAULT_BENCHMARKS | _SLOW_BENCHMARKS


def main() -> None:
    names = sys.argv[2:] or list(_DEFAULT_BENCHMARKS)
    if len(sys.argv) < 2 or not set(names) <= set(_MODULE_BY_BENCHMARK):
        sys.exit(f"{__doc__} NAME is one of {', '.join(_MODULE_BY_BENCHMARK)}.")
    directory = Path(sys.argv[1]).resolve()
    programs = fetch_programs(directory)
    if len(names) > 1:
        # Each runs in its own process, so that its peak memory is its own.
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks", directory, name], check=True)
        return
    (name,) = names
    module = import_module(f"benchmarks.{_MODULE_BY_BENCHMARK[name]}")
    print(f"\n## {name}", flush=True)
    for line in getattr(module, f"benchmark_{name}")(programs):
        print(line, flush=True)


if __name__ == "__main__":
    main()
