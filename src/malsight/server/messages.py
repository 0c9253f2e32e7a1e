"""Formats error messages for HTTP clients, which have no command line."""

from malsight.errors import MalsightError, MessagePart, Parameter

_QUERY_PARAMETERS = frozenset({"fpr", "input", "name", "sha256"})


def format_http_message(*parts: MessagePart) -> str:
    """Concatenate the parts of a message, and name each parameter as an HTTP client sets it.

    Args:
        parts: Literal text, which is never rewritten, parameters and quoted errors.

    Returns:
        The message.
    """
    texts = []
    for part in MalsightError(*parts).args:
        if isinstance(part, Parameter):
            texts.append(_format_parameter(part))
        else:
            texts.append(part)
    return "".join(texts)


def _format_parameter(parameter: Parameter) -> str:
    if parameter.name in _QUERY_PARAMETERS:
        value = "" if parameter.value is None else parameter.value
        return f"?{parameter.name}={value}"
    if parameter.name == "password":
        return "the X-Password header"
    if parameter.name == "sandbox":
        return "a sandbox report, which the service does not accept"
    return f"the service's {parameter.format_option()}"
