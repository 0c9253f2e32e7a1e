"""Options that several commands share."""

import re
import sys
from collections.abc import Callable
from typing import Any

import click

from malsight.recipes.settings import SPLIT_KINDS
from malsight.samples import DEFAULT_MAX_SIZE, DEFAULT_TIMEOUT_SECONDS, INPUT_FORMATS
from malsight.text import parse_pairs

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_SIZE_UNITS = {None: 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Combine decorators.

    Args:
        decorators: The decorators, outermost first.

    Returns:
        One decorator that applies them all.
    """

    def apply_decorators(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def parse_size(_: click.Context, __: click.Parameter, text: str) -> int:
    """Parse the value of a size option, as a click callback.

    Args:
        text: A size such as `100M`.

    Returns:
        The number of bytes.

    Raises:
        click.BadParameter: The text is not a size.
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.upper())
    if not match:
        raise click.BadParameter(f"'{text}' is not a size such as 500K, 100M or 2G")
    return int(float(match[1]) * _SIZE_UNITS[match[2]])


def parse_key_value_pairs(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """Parse the values of a repeated `KEY=VALUE` option, as a click callback.

    Args:
        texts: The values.

    Returns:
        The value of each key.

    Raises:
        click.BadParameter: A text has no `=`.
    """
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"'{text}' is not of the form KEY=VALUE")
    return parse_pairs(texts)


def parse_word_list(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Parse an option that may be repeated, or given once with commas, as a click callback.

    Args:
        texts: The values.

    Returns:
        Each word, in lowercase.
    """
    return [word.strip().lower() for text in texts for word in text.split(",")]


def expand_wildcards(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> tuple[str, ...]:
    """Expand `*` and `?` in paths on Windows, whose shells do not, as a click callback.

    Args:
        texts: The paths.

    Returns:
        The paths, with each pattern that matches replaced by its matches.
    """
    if sys.platform != "win32":
        return texts
    import glob

    paths = []
    for text in texts:
        pattern = text.replace("[", "[[]")  # no Windows name contains * or ?, but [ is common
        matches = sorted(glob.glob(pattern, include_hidden=True))  # noqa: PTH207
        paths += matches or [text]
    return tuple(paths)


def _create_input_option(default: str | None) -> Decorator:
    text = "What the files are. It is never guessed.  [default: file]"
    return click.option("--input", type=click.Choice(INPUT_FORMATS), default=default, help=text)


def create_format_option(*formats: str) -> Decorator:
    """Create the option `--format`.

    Args:
        formats: Its choices. The first is the default.

    Returns:
        The decorator of the option.
    """
    choice = click.Choice(formats)
    return click.option("--format", "form", type=choice, default=formats[0], show_default=True)


max_size = click.option(
    "--max-size",
    metavar="SIZE",
    default=f"{DEFAULT_MAX_SIZE >> 30}G",
    show_default=True,
    callback=parse_size,
    help="The largest sample.",
)
password = click.option(
    "--password", multiple=True, help="For archives. Each is tried, and then 'infected'."
)
model = click.option(
    "--model",
    metavar="MODEL",
    help="A model file, ember2024-pe, -elf or -pdf, or hf://OWNER/REPO/FILE.  [default: builtin]",
)
routed_models = click.option(
    "--model",
    multiple=True,
    metavar="MODEL",
    help="A model file, ember2024, or hf://OWNER/REPO/FILE. If repeated, the first that supports "
    "a sample's type scores it.  [default: builtin]",
)
recipe = click.option("--recipe", metavar="R", help="A built-in recipe's name, or a TOML file.")
fpr = click.option(
    "--fpr", type=float, metavar="RATE", help="The false-positive rate, as a fraction."
)
sandbox = click.option(
    "--sandbox", metavar="PATH", help="A Cuckoo or CAPE report, or a directory of reports."
)
accept_outliers = click.option(
    "--accept-outliers", is_flag=True, help="Keep a threshold that one file or source decides."
)
jobs = click.option("--jobs", type=click.IntRange(1), help="Workers.  [default: one a core]")
timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=DEFAULT_TIMEOUT_SECONDS,
    show_default=True,
    help="The maximum number of seconds for one sample.",
)
ray = click.option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster.")
rules_and_alert_options = combine_decorators(
    click.option(
        "--rules",
        multiple=True,
        metavar="PATH",
        help="A file or directory of YARA rules. A match is malicious.",
    ),
    click.option(
        "--alert",
        multiple=True,
        metavar="FLAG,...",
        callback=parse_word_list,
        help="A result with one of these flags is malicious.",
    ),
)
policy_and_log_options = combine_decorators(
    click.option(
        "--allow", multiple=True, metavar="FILE", help="SHA-256 hashes of files to allow."
    ),
    click.option(
        "--allow-signer",
        multiple=True,
        metavar="NAME",
        help="Allow programs with a valid signature of this subject.",
    ),
    click.option(
        "--deny",
        multiple=True,
        metavar="FILE",
        help="SHA-256, SHA-1 or MD5 hashes of malicious files.",
    ),
    rules_and_alert_options,
    click.option("--log", metavar="FILE", help="Append each result to this file, as a JSON line."),
)
device = click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")
read_options = combine_decorators(_create_input_option("file"), sandbox, max_size, password)
file_options = combine_decorators(
    click.argument("paths", nargs=-1, required=True, callback=expand_wildcards), read_options, jobs
)
recipe_setting_options = combine_decorators(
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parse_key_value_pairs,
        help="Override one setting of the recipe.",
    ),
    click.option("--quick", is_flag=True, help="Use the recipe's reduced settings."),
)
seed = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True)
training_device = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or mps."
)
training_options = combine_decorators(
    recipe_setting_options,
    seed,
    click.option(
        "--split",
        type=click.Choice(SPLIT_KINDS),
        help="What held-out rows must not share.  [default: given directories, or else group]",
    ),
    training_device,
    ray,
)
label_options = combine_decorators(
    _create_input_option(None),
    max_size,
    password,
    click.option("--benign", metavar="NAME", help="The benign class, or none.  [default: benign]"),
    click.option(
        "--type",
        "types",
        multiple=True,
        metavar="TYPE,...",
        callback=parse_word_list,
        help="Keep only these file types.",
    ),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="COLUMN=NAME",
        callback=parse_key_value_pairs,
        help="A label file's own name for a column, as in label=Class.",
    ),
    click.option(
        "--path-pattern",
        default="{}",
        metavar="PATTERN",
        help="Makes a path of a label file's cell, as in 'train/{}.bytes'.",
    ),
    click.option("--metadata", metavar="FILE", help="A table of families and dates, by hash."),
)
dataset_options = combine_decorators(
    click.argument("data", nargs=-1, required=True, callback=expand_wildcards),
    label_options,
    click.option(
        "--store", metavar="DIR", help="Keep what is read and rendered, for the next run."
    ),
)
report = click.option("--report", metavar="FILE.html", help="Also write one self-contained page.")
evaluation_options = combine_decorators(
    click.option("--folds", type=int, metavar="K", help="Cross-validate.  [default: 5]"),
    click.option(
        "--test-size", type=float, metavar="SHARE", help="Hold out this fraction instead."
    ),
    click.option(
        "--repeats", type=int, default=1, help="Repeat the evaluation with further seeds."
    ),
    click.option(
        "--append",
        metavar="SIZE",
        default="0",
        callback=parse_size,
        help="Also score each malicious test sample with this much benign content appended.",
    ),
    create_format_option("text", "json"),
    report,
    click.option("--export", metavar="DIR", help="Also write tables, figures and predictions."),
)
