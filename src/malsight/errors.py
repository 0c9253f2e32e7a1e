"""The errors that malsight raises. Each message is one line that names the cause."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

NOT_A_FILE = "not a regular file"

# The keywords whose command-line option has another name.
_OPTION_NAMES = {
    "allowed_hosts": "allow-host",
    "columns": "column",
    "settings": "set",
    "types": "type",
}

type ParameterStyle = Literal["option", "keyword"]


class Parameter(NamedTuple):
    """A parameter that a message names, which each interface writes in its own syntax.

    Attributes:
        name: The Python keyword, such as `max_size`.
        value: The value to show, `True` for a flag, or None to show only the name.
    """

    name: str
    value: str | float | Mapping[str, object] | None = None

    def format_keyword(self) -> str:
        """Return the parameter as a Python argument, such as `input='picture'`."""
        if self.value is None:
            return self.name
        return f"{self.name}={self.value!r}"

    def format_option(self) -> str:
        """Return the parameter as a command-line option, such as `--input picture`."""
        option = "--" + _OPTION_NAMES.get(self.name, self.name.replace("_", "-"))
        if self.value is None or self.value is True:
            return option
        if isinstance(self.value, Mapping):
            return " ".join(f"{option} {key}={value}" for key, value in self.value.items())
        return f"{option} {self.value}"


type MessagePart = str | Parameter | BaseException
"""Literal text, a parameter, or another error whose message is quoted."""


class MalsightError(Exception):
    """The base class of every error that a user can cause and correct.

    The arguments are the `MessagePart`s of the message, which are concatenated. `str` writes
    parameters as Python keywords, and the command line writes them as options. Literal text is
    never rewritten.
    """

    def __init__(self, *parts: MessagePart) -> None:
        # Errors are pickled between processes, and another library's error may not unpickle.
        super().__init__(*_flatten_parts(parts))

    def __str__(self) -> str:
        return format_message(*self.args, style="keyword")


class SampleError(MalsightError):
    """One sample could not be read, or exceeds a limit."""


class NotASampleError(SampleError):
    """An entry has no bytes to classify, such as a symbolic link or a device."""


class UnopenedError(NotASampleError):
    """A file has a known container format that cannot be opened."""


class EncryptedError(SampleError):
    """No password decrypts a file or a member."""


class UnopenedEncryptedError(EncryptedError, UnopenedError):
    """An encrypted document, which counts as unopened and not as an error."""


class OversizeError(SampleError):
    """One sample is larger than `max_size`."""


class ExcludedError(SampleError):
    """A member of an archive matches `exclude` patterns, which are the error's `args`."""


class ReportError(SampleError):
    """A sample's sandbox report is unreadable, or describes another file."""


class RecipeError(MalsightError):
    """A recipe or one of its settings is invalid."""


class CandidateError(RecipeError):
    """Valid settings that cannot be trained. In a search, such a candidate scores worst."""


class DataError(MalsightError):
    """A data set cannot be used as it is."""


class ModelError(MalsightError):
    """A model file cannot be used, or cannot do what was asked."""


def format_message(*parts: MessagePart, style: ParameterStyle = "option") -> str:
    """Concatenate the parts of a message.

    Args:
        parts: Literal text, parameters and quoted errors.
        style: Whether to write parameters as command-line options or as Python keywords.

    Returns:
        The message.
    """
    texts = []
    for part in _flatten_parts(parts):
        if not isinstance(part, Parameter):
            texts.append(part)
        elif style == "option":
            texts.append(part.format_option())
        else:
            texts.append(part.format_keyword())
    return "".join(texts)


def _flatten_parts(parts: tuple[MessagePart, ...]) -> list[str | Parameter]:
    """Replace each quoted error with the parts of its message."""
    flattened: list[str | Parameter] = []
    for part in parts:
        if isinstance(part, MalsightError):
            flattened.extend(part.args)
        elif isinstance(part, BaseException):
            flattened.append(format_error(part))
        else:
            flattened.append(part)
    return flattened


def format_error(error: BaseException) -> str:
    """Format an error as one line, with parameters as command-line options.

    Args:
        error: An error of malsight, of the operating system or of a library.

    Returns:
        The first line of its message, or the name of its class if it has no message.
    """
    if isinstance(error, MalsightError):
        return format_message(*error.args)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    first_line = str(error).strip().partition("\n")[0]
    return first_line or type(error).__name__


def build_oversize_error(max_size: int) -> SampleError:
    """Build the error for a sample that is larger than `max_size`.

    Args:
        max_size: The limit, in bytes.

    Returns:
        The error, for the caller to raise or to report.
    """
    return OversizeError(
        f"larger than the limit of {max_size:,} bytes (", Parameter("max_size"), ")"
    )


def build_timeout_error(seconds: float) -> SampleError:
    """Build the error for a sample that took longer than `timeout`.

    Args:
        seconds: The limit.

    Returns:
        The error, for the caller to raise or to report.
    """
    return SampleError(
        f"took longer than the limit of {seconds:g} seconds (", Parameter("timeout"), ")"
    )


def build_missing_extra_error(
    feature: MessagePart, extra: str, error: ModuleNotFoundError
) -> MalsightError:
    """Build the error for a feature whose optional packages are not installed.

    Args:
        feature: The name of the feature, or the parameter that selects it.
        extra: The extra that installs the packages, such as `learn`.
        error: The failed import.

    Returns:
        The error, for the caller to raise.
    """
    return MalsightError(
        feature,
        f" needs the {extra} extra, as {error.name} is missing: install "
        f"malsight[{extra}], for example with pip install '.[{extra}]' in a clone",
    )
