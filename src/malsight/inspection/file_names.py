"""What Windows does with a file of a given name, and whether the name disguises that."""

import re
import unicodedata


def _map_extensions(extensions_by_format: dict[str, str]) -> dict[str, str]:
    return {
        extension: file_format
        for file_format, extensions in extensions_by_format.items()
        for extension in extensions.split()
    }


SCRIPT_FORMATS = _map_extensions(
    {
        "javascript": "js jse",
        "vbscript": "vbs vbe",
        "powershell": "ps1 psm1",
        "batch": "bat cmd",
        "hta": "hta",
        "wsf": "wsf wsh wsc sct",
        "msc": "msc",
        "reg": "reg",
    }
)
SHORTCUT_FORMATS = _map_extensions(
    {
        "lnk": "lnk",
        "url": "url website",
        "scf": "scf",
        "shell_xml": "library-ms search-ms searchconnector-ms settingcontent-ms",
        "clickonce": "appref-ms application",
    }
)
_PROGRAM_EXTENSIONS = frozenset(
    {"appx", "chm", "com", "cpl", "exe", "jar", "msi", "msix", "msp", "pif", "scr", "xll"}
)
_RUNNABLE_EXTENSIONS = _PROGRAM_EXTENSIONS.union(SCRIPT_FORMATS, SHORTCUT_FORMATS)
_DOCUMENT_SUFFIX = re.compile(
    r"\.(?:pdf|do[ct][xm]?|xls[xmb]?|pp[ts][xm]?|od[tsp]|rtf|txt|csv|html?|eml|msg"
    r"|jpe?g|png|gif|bmp|tiff?|heic|webp|mp[34]|wav|avi|mov|mkv|wmv|zip|rar|7z)\Z"
)
# Only the override reverses Latin letters. Names in Arabic or Hebrew often have the other marks.
_RIGHT_TO_LEFT_OVERRIDE = "\u202e"
# Letters and symbols that are drawn as a blank: the Hangul fillers and the empty Braille pattern.
_BLANK_GLYPHS = "\u115f\u1160\u3164\uffa0\u2800"
_MIN_PADDING_LENGTH = 5
_DUPLICATE_SUFFIX = re.compile(r" \(\d{1,9}\)\Z")


def split_extension(name: str) -> tuple[str, str]:
    """Split a name as Windows would after saving the file, which drops trailing dots and spaces.

    Args:
        name: A file's name. The ` (2)` of a container's second member of one name is ignored.

    Returns:
        The stem and the extension, in lower case. The extension is empty if there is none.
    """
    name = _DUPLICATE_SUFFIX.sub("", name).partition("\0")[0].lower()
    name = name.removesuffix("::$data").rstrip(". ")
    stem, dot, extension = name.rpartition(".")
    return (stem, extension) if dot else (name, "")


def is_misleading_name(name: str, is_runnable: bool) -> bool:
    """Test whether a program, a script or a shortcut is named like a document.

    Args:
        name: The file's name.
        is_runnable: Whether the content is a program or a shortcut, whatever the extension.

    Returns:
        Whether the name has a right-to-left override or, before an extension that Windows runs,
        padding or a document's extension.
    """
    stem, extension = split_extension(name)
    if extension not in _RUNNABLE_EXTENSIONS:
        return is_runnable and _RIGHT_TO_LEFT_OVERRIDE in name
    if _RIGHT_TO_LEFT_OVERRIDE in name:
        return True
    visible_length = len(stem)
    while visible_length and _is_padding(stem[visible_length - 1]):
        visible_length -= 1
    if len(stem) - visible_length >= _MIN_PADDING_LENGTH:
        return True
    # NFKC maps look-alikes, such as the one dot leader and full-width letters, to ASCII.
    visible_stem = unicodedata.normalize("NFKC", stem[:visible_length])
    return _DOCUMENT_SUFFIX.search(visible_stem) is not None


def _is_padding(character: str) -> bool:
    is_blank = character.isspace() or character in _BLANK_GLYPHS
    return is_blank or character in "._" or unicodedata.category(character) == "Cf"
