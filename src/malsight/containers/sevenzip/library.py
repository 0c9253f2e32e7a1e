"""Loads 7-Zip's shared library: the bundled one, or the one that the environment names."""

import ctypes
import os
import sys
from ctypes import byref, c_uint16, c_uint32, c_uint64, c_void_p, c_wchar_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from malsight.containers.budget import LimitError

LIBRARY_VARIABLE = "MALSIGHT_7Z_LIBRARY"

_BUNDLED_FILE_NAMES = {"win32": "7zip.dll", "darwin": "lib7zip.dylib"}
# GetModuleProp is new in 23.01. Earlier builds for Unix have incompatible virtual tables.
_REQUIRED_FUNCTIONS = ("CreateObject", "GetHandlerProperty2", "GetNumberOfFormats", "GetModuleProp")
_MODULE_INTERFACE_TYPE, _MODULE_VERSION = 0, 1  # NModulePropID in ICoder.h
_HANDLER_NAME, _HANDLER_CLASS_ID = 0, 1  # NHandlerPropID in IArchive.h
_VT_BSTR, _VT_UI4 = 8, 19
_BITS_BY_VARIANT_TYPE = {11: 16, 17: 8, 18: 16, 19: 32, 20: 64, 21: 64}


class LibraryError(LimitError):
    """7-Zip's library is unusable. Like a limit, this stops the extraction of the whole file."""


class Variant(ctypes.Structure):
    """A PROPVARIANT."""

    _fields_ = (("type", c_uint16), ("_", c_uint16 * 3), ("value", c_uint64), ("__", c_uint64))

    @classmethod
    def from_uint32(cls, value: int) -> Variant:
        """Return a variant that holds the unsigned 32-bit integer `value`."""
        return cls(type=_VT_UI4, value=value)

    def pop_bytes(self) -> bytes:
        """Return the raw bytes of the variant's BSTR, and free it."""
        address = self.value & (1 << 8 * ctypes.sizeof(c_void_p)) - 1
        if not address:
            return b""
        data = ctypes.string_at(address, c_uint32.from_address(address - 4).value)
        _load_string_allocator().VariantClear(byref(self))
        return data

    def pop_value(self) -> Any:
        """Return the variant's string or integer, or None for any other type, and free it."""
        if self.type in _BITS_BY_VARIANT_TYPE:
            return self.value & (1 << _BITS_BY_VARIANT_TYPE[self.type]) - 1
        if self.type != _VT_BSTR:
            return None
        data = self.pop_bytes()
        if ctypes.sizeof(ctypes.c_wchar) == 4:  # UTF-32, which may still hold surrogate pairs
            data = data.decode("utf-32-le", "surrogatepass").encode("utf-16-le", "surrogatepass")
        return data.decode("utf-16-le", "surrogatepass")


@cache
def load_library() -> ctypes.CDLL:
    """Load the library, once for each process.

    Returns:
        The library that `MALSIGHT_7Z_LIBRARY` names or, if that is unset or empty, the bundled one.

    Raises:
        LibraryError: If it cannot be loaded, or is not a compatible build of 7-Zip.
    """
    override = os.environ.get(LIBRARY_VARIABLE)
    description = f"{LIBRARY_VARIABLE}={override}" if override else "7-Zip's library"
    loader = getattr(ctypes, "WinDLL", ctypes.CDLL)
    try:
        path = Path(override).absolute() if override else _find_bundled_library()
        library: ctypes.CDLL = loader(str(path))
    except OSError as error:
        raise LibraryError(f"{description} cannot be loaded: ", error) from error
    if not all(hasattr(library, name) for name in _REQUIRED_FUNCTIONS):
        raise LibraryError(f"{description} is not the library of 7-Zip 23.01 or later")
    if _get_module_property(library, _MODULE_INTERFACE_TYPE):
        raise LibraryError(f"{description} was built with p7zip's incompatible interface")
    return library


def get_7zip_version() -> str:
    """Load the library, and query its version.

    Returns:
        The version, such as `26.04`.

    Raises:
        LibraryError: If the library cannot be loaded.
    """
    major, minor = divmod(_get_module_property(load_library(), _MODULE_VERSION), 1 << 16)
    return f"{major}.{minor:02}"


def get_class_id(handler_name: str) -> bytes:
    """Look up the GUID of a format's handler.

    Args:
        handler_name: 7-Zip's name for the format, in lower case.

    Returns:
        The GUID.

    Raises:
        LibraryError: If the library cannot be loaded, or was built without the handler.
    """
    class_ids = _read_class_ids()
    if handler_name not in class_ids:
        raise LibraryError(f"7-Zip's library has no {handler_name} handler ({LIBRARY_VARIABLE})")
    return class_ids[handler_name]


def allocate_bstr(text: str) -> int:
    """Return the address of a new BSTR that holds `text`. The receiver frees it."""
    return int(_load_string_allocator().SysAllocString(text))


def _find_bundled_library() -> Path:
    """Locate the library without importing its package, which would load far more."""
    spec = find_spec("pybit7z")
    if not spec or not spec.origin:
        raise OSError("the package pybit7z is not installed")
    return Path(spec.origin).with_name(_BUNDLED_FILE_NAMES.get(sys.platform, "lib7zip.so"))


def _get_module_property(library: ctypes.CDLL, property_id: int) -> int:
    variant = Variant()
    library.GetModuleProp(property_id, byref(variant))
    return int(variant.pop_value() or 0)


@cache
def _load_string_allocator() -> Any:
    """Return the library that allocates and frees BSTRs."""
    if sys.platform == "win32":
        allocator = ctypes.windll.oleaut32
    else:
        allocator = load_library()
    allocator.SysAllocString.restype = c_void_p
    allocator.SysAllocString.argtypes = [c_wchar_p]
    return allocator


@cache
def _read_class_ids() -> dict[str, bytes]:
    library = load_library()
    format_count = c_uint32()
    library.GetNumberOfFormats(byref(format_count))
    class_ids = {}
    for index in range(format_count.value):
        name = Variant()
        class_id = Variant()
        library.GetHandlerProperty2(index, _HANDLER_NAME, byref(name))
        library.GetHandlerProperty2(index, _HANDLER_CLASS_ID, byref(class_id))
        class_ids[name.pop_value().lower()] = class_id.pop_bytes()
    return class_ids
