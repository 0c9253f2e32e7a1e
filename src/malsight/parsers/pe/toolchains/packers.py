"""Recognizes the packer of a native program, or the obfuscator of a .NET one."""

import re

from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.packers import detect_packer
from malsight.parsers.pe.toolchains.tool import Tool

# By the name of the attribute class that each adds.
_OBFUSCATORS = {
    b"ConfusedByAttribute": "Confuser",
    b"DotfuscatorAttribute": "Dotfuscator",
    b"PoweredByAttribute": "SmartAssembly",
    b"BabelAttribute": "Babel",
    b"BabelObfuscatorAttribute": "Babel",
    b"ObfuscatedByGoliath": "Goliath",
    b"ObfuscatedByAgileDotNetAttribute": "Agile.NET",
    b"YanoAttribute": "Yano",
}
_UPX_VERSION = rb"(\d\.\d\d)\0UPX!"
_UPX_HEADER_END = 4096


def identify_packer(pe: PEFileMetadata) -> Tool | None:
    """Recognize a packer or an obfuscator.

    Args:
        pe: The file's metadata.

    Returns:
        The tool, or None if the file has no known mark.
    """
    if name := detect_packer(pe.data, pe.headers):
        match = re.search(_UPX_VERSION, pe.data[:_UPX_HEADER_END])
        return Tool("packer", name, match[1].decode() if match else None)
    if content := pe.managed_content:
        for type_name in content.list_names("type"):
            if type_name.text in _OBFUSCATORS:
                return Tool("obfuscator", _OBFUSCATORS[type_name.text])
    return None
