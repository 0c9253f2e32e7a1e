"""Reads what a shortcut opens: a shell link (MS-SHLLINK), or an Internet shortcut."""

import ntpath
import re
import warnings
from collections.abc import Callable
from typing import Any

from malsight.io.decoding import decode_text

# The ID list and the arguments have 16-bit sizes. LnkParse3 takes quadratic time for what follows.
_MAX_SHORTCUT_SIZE = 256 << 10
_ENVIRONMENT_BLOCK = "ENVIRONMENTAL_VARIABLES_LOCATION_BLOCK"
_ITEM_NAME_KEYS = ("long_name", "primary_name", "volume_name", "location", "cpl_file_path")
# Padding pushes the arguments out of view, in Explorer and in any table.
_PADDING = re.compile(r"\s{8,}")


def read_shortcut_target(data: bytes, file_format: str) -> str | None:
    """Read a shortcut's target. Damage never raises an error.

    Args:
        data: The shortcut.
        file_format: The result of `identify_file_format`.

    Returns:
        For `lnk`, the target and its arguments. If the link names different files, they are
        joined by ` or `. For `url`, the URL. None for another format, or if there is no target.
    """
    data = data[:_MAX_SHORTCUT_SIZE]
    if file_format == "url":
        return _read_url(data) or None
    if file_format != "lnk":
        return None
    with warnings.catch_warnings(action="ignore"):  # LnkParse3 warns of each fault
        return _read_command_line(data) or None


def _read_url(data: bytes) -> str:
    """Read the key as GetPrivateProfileString does. configparser rejects lines that it skips."""
    section = ""
    for line in re.split(r"[\r\n]", decode_text(data) or data.decode("latin-1")):
        line = line.strip()
        key, _, value = line.partition("=")
        if line.startswith("["):
            section = line[1:].partition("]")[0].strip().lower()
        elif section == "internetshortcut" and key.rstrip().lower() == "url":
            return value.strip().strip('"')
    return ""


def _read_command_line(data: bytes) -> str:
    from LnkParse3.lnk_file import LnkFile

    try:
        link = LnkFile(indata=data)
    except Exception:  # LnkParse3 fails in many ways on a damaged file
        return ""
    readers = (_read_link_info, _read_environment_path, _read_id_list, _read_relative_path)
    paths_by_name: dict[str, str] = {}
    for read_path in readers:
        if path := _read_field(read_path, link):
            paths_by_name.setdefault(ntpath.basename(path).lower(), path)
    arguments = link.string_data.command_line_arguments() or ""
    command_line = " or ".join(paths_by_name.values()) + " " + arguments
    return _PADDING.sub(" ", command_line).strip()


def _read_field(read_path: Callable[[Any], str | None], link: Any) -> str | None:
    """Return None for a damaged field, so that it hides no other."""
    try:
        return read_path(link)
    except Exception:  # LnkParse3 parses most fields on access
        return None


def _read_link_info(link: Any) -> str | None:
    info = link.info
    if info is None:
        return None
    # LnkParse3 1.7 reads the Unicode form of the suffix four bytes past its offset.
    suffix = info.common_path_suffix() or ""
    if info.location() == "Local":
        return f"{info.local_base_path_unicode() or info.local_base_path()}{suffix}"
    return f"{info.net_name_unicode() or info.net_name()}\\{suffix}".rstrip("\\")


def _read_environment_path(link: Any) -> str | None:
    blocks = (block for block in link.extras if block.name() == _ENVIRONMENT_BLOCK)
    return next((block.target_unicode() or block.target_ansi() for block in blocks), None)


def _read_id_list(link: Any) -> str:
    components = []
    for item in link.targets.as_list() if link.targets else ():
        fields = dict(item.get("file_entry", item))
        for block in item.get("extension_blocks", ()):
            fields |= block
        if name := next(filter(None, map(fields.get, _ITEM_NAME_KEYS)), None):
            components.append(name.rstrip("\\"))
    return "\\".join(components)


def _read_relative_path(link: Any) -> str | None:
    path: str | None = link.string_data.relative_path()
    return path
