"""Identifies a file's format: by content if it has a structure, and otherwise by name."""

import re

from malsight.containers.container import ContainerFormat
from malsight.containers.registry import detect_container
from malsight.containers.source import HEAD_SIZE, MemorySource
from malsight.errors import SampleError
from malsight.inspection.file_names import SCRIPT_FORMATS, SHORTCUT_FORMATS, split_extension
from malsight.inspection.storage import Storage, create_context
from malsight.parsers.file_type import PROGRAM_FILE_TYPES, detect_file_type, iter_zip_names
from malsight.parsers.pe.headers import parse_pe_headers

LNK_MAGIC = bytes.fromhex("4c000000 0114020000000000c000000000000046")
COMPOUND_FORMATS = frozenset({"doc", "xls", "ppt", "vsd", "pub", "vba_project", "ole2"})
# Office also opens a package whose parts are not in the usual directories, which is a `zip`.
PACKAGE_FORMATS = frozenset({"docx", "xlsx", "xlsb", "pptx", "vsdx", "ooxml", "zip"})
XML_FORMATS = frozenset({"word_xml", "flat_opc"})
OFFICE_FORMATS = COMPOUND_FORMATS.union(
    PACKAGE_FORMATS, XML_FORMATS, {"mhtml", "activemime", "rtf", "biff", "sylk"}
)

_FORMATS_BY_EXTENSION = SCRIPT_FORMATS | SHORTCUT_FORMATS
_WEB_FORMATS = {"htm": "html", "html": "html", "shtml": "html", "xhtml": "html", "svg": "svg"}
_WEB_ARCHIVE_EXTENSIONS = ("mht", "mhtml", "doc", "dot", "xls", "ppt", "rtf")
# Any other container's format is its name in lower case.
_FORMATS_BY_CONTAINER = {
    "cabinet": "cab",
    "encrypted CMS": "cms",
    "HFS+": "hfs",
    "static library": "ar",
    "Zstandard": "zstd",
    "a part of an Inno Setup installer": "inno",
    "a CD image with raw sectors": "iso",
    "a pipable WIM image": "wim",
    "an Outlook mailbox": "pst",
}
_FORMATS_BY_ZIP_NAME = {
    b"androidmanifest.xml": "apk",
    b"appxmanifest.xml": "msix",
    b"meta-inf/manifest.mf": "jar",
    b"meta-inf/manifest.xml": "odf",
}
_FORMATS_BY_OFFICE_PREFIX = {
    b"xl/workbook.bin": "xlsb",
    b"word/": "docx",
    b"xl/": "xlsx",
    b"ppt/": "pptx",
    b"visio/": "vsdx",
}
_FORMATS_BY_STREAM = {
    "worddocument": "doc",
    "workbook": "xls",
    "book": "xls",
    "powerpoint document": "ppt",
    "encryptedpackage": "encrypted_ooxml",
    "!_stringpool": "msi",
    "visiodocument": "vsd",
    "quill/quillsub/contents": "pub",
    "vba/dir": "vba_project",
}
_MESSAGE_STREAM_PREFIXES = ("__substg1.0_", "__attach_version1.0_")
_FORMATS_BY_XML_ROOT = {
    "http://schemas.microsoft.com/office/word/2003/wordml wordDocument": "word_xml",
    "http://schemas.microsoft.com/office/2006/xmlPackage package": "flat_opc",
    "http://www.w3.org/2000/svg svg": "svg",
    "http://www.w3.org/1999/xhtml html": "html",
}
# The name of each group is a format. `biff` is the first record of an Excel file before 5.0.
_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)"
    rb"|(?P<biff>\x09[\0\2\4][\4\6]\0..(?:[\x10\x20\x40]\0|\0\1))|(?P<sylk>ID;P)"
    rb"|(?:\xef\xbb\xbf)?\s*+(?i:(?P<html><!doctype html|<html[\s>])|(?P<url>\[InternetShortcut]))"
    rb"|(?P<xml>(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\0\s]{0,64}+<)",
    re.DOTALL,
)
_RELATED_CONTENT = re.compile(rb"(?im)^content-type:\s*+multipart/related")
_ADDRESS_FIELD = re.compile(rb"(?im)^(?:to|received|message-id|return-path):")


def identify_file_format(data: bytes, name: str, may_be_container: bool = True) -> str:
    """Identify a file's format. Damage never raises an error.

    Args:
        data: The file, or the start of a large archive, or no bytes if it cannot be read.
        name: The last component of its path.
        may_be_container: False if it is known to have no container format, which saves the test.

    Returns:
        A format that docs/scanning.md lists, or `unknown`.
    """
    if headers := parse_pe_headers(memoryview(data)):
        return "dll" if headers.is_dll else "exe"
    if data.startswith(LNK_MAGIC):
        return "lnk"
    _, extension = split_extension(name)
    container = detect_container(MemorySource(data)) if may_be_container else None
    if container:
        return _identify_container(container, data, extension)
    file_type = detect_file_type(memoryview(data))
    if file_type in PROGRAM_FILE_TYPES:
        return file_type
    if extension in _FORMATS_BY_EXTENSION:
        return _FORMATS_BY_EXTENSION[extension]
    return _identify_by_magic(data) or _WEB_FORMATS.get(extension, "unknown")


def _identify_container(container: ContainerFormat, data: bytes, extension: str) -> str:
    match container.name:
        case "zip":
            names = _list_zip_names(data)
            formats = (value for key, value in _FORMATS_BY_ZIP_NAME.items() if key in names)
            return next(formats, "zip")
        case "Office document":
            return _identify_office_zip(_list_zip_names(data))
        case "compound file":
            return _identify_compound_file(data)
        case "mail":
            return "mhtml" if _is_web_archive(data[: 4 * HEAD_SIZE], extension) else "eml"
    # A format that is not opened has a name such as "an ACE archive".
    words = container.name.lower().removeprefix("a ").removeprefix("an ").split()
    return _FORMATS_BY_CONTAINER.get(container.name, words[0])


def _list_zip_names(data: bytes) -> set[bytes]:
    names = iter_zip_names(MemorySource(data).read, len(data))
    return {name.lower().replace(b"\\", b"/") for name in names}


def _identify_office_zip(names: set[bytes]) -> str:
    for prefix, file_format in _FORMATS_BY_OFFICE_PREFIX.items():
        if any(name.startswith(prefix) for name in names):
            return file_format
    return "ooxml"


def _identify_compound_file(data: bytes) -> str:
    try:
        paths = Storage(data, create_context()).paths
    except SampleError, RecursionError:
        return "ole2"
    if any(path.startswith(_MESSAGE_STREAM_PREFIXES) for path in paths):
        return "msg"
    return next((value for path, value in _FORMATS_BY_STREAM.items() if path in paths), "ole2")


def _is_web_archive(head: bytes, extension: str) -> bool:
    if extension in _WEB_ARCHIVE_EXTENSIONS:
        return True
    if extension == "eml":
        return False
    header = head.replace(b"\r", b"").partition(b"\n\n")[0]
    return bool(_RELATED_CONTENT.search(header)) and not _ADDRESS_FIELD.search(header)


def _identify_by_magic(data: bytes) -> str | None:
    magic = _MAGIC.match(data, 0, HEAD_SIZE)
    if magic is None:
        return None
    if magic.lastgroup != "xml":
        return magic.lastgroup
    from malsight.inspection.xml_elements import read_root_tag

    root_tag = read_root_tag(data)
    return _FORMATS_BY_XML_ROOT.get(root_tag, "xml") if root_tag else None
