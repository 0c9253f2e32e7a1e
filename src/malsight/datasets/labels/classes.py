"""Maps labels to classes, and identifies the benign class.

Every other class is trained as malware, so typos, scores, placeholders and synonyms of the benign
class are rejected or dropped here.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from malsight.datasets.labels.names import canonicalize_name, is_placeholder, merge_spellings
from malsight.datasets.labels.row import LabelRow
from malsight.errors import DataError, Parameter
from malsight.text import format_list

# In these patterns a space matches one optional separator.
_BENIGN_TERMS = (
    r"good( ware)?|legit(imate)?|clean( ware)?|normal|safe|harmless|innocent|innocuous|healthy"
    r"|genuine|trust(ed|worthy)?|allow(ed)?|permit(ted)?|approved|authori[sz]ed|accepted"
    r"|ok(ay)?|pass(ed)?|white|(white|allow|safe|trust) list(ed)?|false (positive|alarm)s?"
)
_MALICIOUS_TERMS = (
    r"malware|malicious|detect(ed|ions?)|infected|flagged|blocked|harmful|threats?|virus(es)?"
)
_BENIGN_SYNONYM = re.compile(
    (
        rf"(?!non|not).*benign.*|((known|likely|probably) )?({_BENIGN_TERMS}"
        rf"|(non|not|no|un) ({_MALICIOUS_TERMS})( (found|detected))?)"
        r"( (file|sample|program|app)s?| software| binaries)?"
    ).replace(" ", "[-_ ]?")
)
# Either value of a binary label may be the benign one, so these are not always synonyms.
_FALSE_VALUES = frozenset({"0", "false", "no", "negative"})
_IMPLIES_BENIGN_CLASS = re.compile(r".*benign.*|others?|malware|malicious")
_NEGATION_PREFIX = re.compile(r"(non|not|no|un|ab|il|dis)[-_ ]?")
_SCORE = re.compile(r"[-+]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e-\d+)|[\d.,]+ ?%|\d+ ?/ ?\d+")
_PUNCTUATION = ".,;:!'\""
_MIN_FUZZY_LENGTH = 5
_MIN_TYPO_SIMILARITY = 0.8


def resolve_classes(
    rows: Sequence[LabelRow], benign_option: str | None
) -> tuple[dict[str, str], str | None]:
    """Map each label to its class.

    Args:
        rows: The labeled rows.
        benign_option: The name of the benign class, `none`, or None to detect it.

    Returns:
        The class of each label, without labels that mean "not labeled"; and the benign class.

    Raises:
        DataError: A label is a score or a second name for the benign class, or the benign class
            is ambiguous.
    """
    first_rows = {row.label: row for row in reversed(rows)}
    classes = {}
    for label, name in merge_spellings(row.label for row in rows).items():
        if _is_unlabeled(name, benign_option):
            continue
        if _SCORE.fullmatch(name.casefold()):
            raise DataError(
                f"{first_rows[label].location}: the label '{label}' is a score, not a class; "
                "turn scores into labels such as benign and malware"
            )
        classes[label] = "benign" if canonicalize_name(name) == "benign" else name

    benign = _find_benign_class(sorted(set(classes.values())), benign_option)
    if benign is None:
        return classes, None
    for label, name in classes.items():
        if name != benign and _is_benign_alias(canonicalize_name(name), canonicalize_name(benign)):
            raise DataError(
                f"{first_rows[label].location}: '{label}' beside '{benign}' would be learnt as "
                f"malware; call it '{benign}' if it is, or else give it a name that is unlike that"
            )
    return classes, benign


def _is_unlabeled(name: str, benign_option: str | None) -> bool:
    """Return whether `name` marks a missing label, and `benign_option` does not claim it."""
    if not is_placeholder(name) and name != "-1":
        return False
    key = canonicalize_name(name)
    return benign_option is None or key == "none" or key != canonicalize_name(benign_option)


def _find_benign_class(classes: list[str], benign_option: str | None) -> str | None:
    if benign_option is not None:
        key = canonicalize_name(benign_option)
        if key == "none":
            return None
        for name in classes:
            if canonicalize_name(name) == key:
                return name
        raise DataError(
            Parameter("benign", benign_option), f": no such class among {format_list(classes)}"
        )
    if "benign" in classes:
        return "benign"
    if len(classes) > 1 and any(_implies_benign_class(canonicalize_name(name)) for name in classes):
        raise DataError(
            f"none of the classes {format_list(classes)} is called benign: name the benign "
            "one with ",
            Parameter("benign", "NAME"),
            ", or give ",
            Parameter("benign", "none"),
        )
    return None


def _implies_benign_class(name: str) -> bool:
    """Return whether a class called `name` suggests that one of the classes is benign."""
    if _IMPLIES_BENIGN_CLASS.fullmatch(name):
        return True
    return _is_benign_synonym(name) or name in _FALSE_VALUES or _is_typo(name, "benign")


def _is_benign_alias(name: str, benign: str) -> bool:
    """Return whether the class `name` is a synonym or a misspelling of the class `benign`."""
    if _is_negation(name, benign) or _is_negation(benign, name):
        return False
    if _is_benign_synonym(name):
        return True
    if _is_benign_synonym(benign) or benign in _FALSE_VALUES:
        return name in _FALSE_VALUES or _is_typo(name, benign)
    # An arbitrary name such as class1 resembles class2, so only punctuation may differ.
    return name.strip(_PUNCTUATION) == benign


def _is_benign_synonym(name: str) -> bool:
    return _BENIGN_SYNONYM.fullmatch(name.strip(_PUNCTUATION)) is not None


def _is_negation(name: str, stem: str) -> bool:
    return name.endswith(stem) and _NEGATION_PREFIX.fullmatch(name.removesuffix(stem)) is not None


def _is_typo(name: str, word: str) -> bool:
    letters = re.sub(r"[\W_]", "", name)
    if len(word) < _MIN_FUZZY_LENGTH:
        return letters == word and not name.startswith("-")
    if sorted(letters) == sorted(word):
        return True
    return SequenceMatcher(None, letters, word).ratio() >= _MIN_TYPO_SIMILARITY
