"""Names the compiler, the packer and the stock stub that made a PE.

Each is recognized by marks that its tool leaves, which an author can forge or remove.
"""

from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.toolchains.compilers import identify_compiler
from malsight.parsers.pe.toolchains.packers import identify_packer
from malsight.parsers.pe.toolchains.stubs import identify_stub
from malsight.parsers.pe.toolchains.tool import Tool

__all__ = ["Tool", "identify_stub", "identify_toolchain"]


def identify_toolchain(pe: PEFileMetadata) -> list[Tool]:
    """Name the tools that made a file.

    Args:
        pe: The file's metadata.

    Returns:
        Those of its stub, its packer and its compiler that are recognized, in that order.
    """
    tools = identify_stub(pe), identify_packer(pe), identify_compiler(pe)
    return [tool for tool in tools if tool]
