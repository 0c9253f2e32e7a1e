"""7-Zip's COM-like calling convention, implemented with ctypes.

An object is a pointer to a virtual table, which starts with QueryInterface, AddRef and Release.
The order of the other methods is that of IArchive.h, IStream.h and IPassword.h in 7-Zip's source.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_int32, c_int64, c_uint32, c_void_p
from functools import cache
from typing import Any, ClassVar
from uuid import UUID
from weakref import WeakValueDictionary

from malsight.containers.sevenzip.library import get_class_id, load_library

S_OK = 0
E_ABORT = 0x80004004
E_NOINTERFACE = 0x80004002
E_OUTOFMEMORY = 0x8007000E
E_NEGATIVE_SEEK = 0x80070083

_FUNCTION_TYPE = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)
_INTEGER_TYPES = (c_int32, c_uint32, c_int64)
_QUERY_INTERFACE_SLOT, _RELEASE_SLOT = 0, 2

type MethodSignature = tuple[str, Sequence[Any]]
"""A method's name and its argument types."""


def _build_interface_id(group: int, number: int) -> bytes:
    return UUID(f"23170F69-40C1-278A-0000-00{group:02X}00{number:02X}0000").bytes_le


IID_PROGRESS = _build_interface_id(0, 5)
IID_SEQUENTIAL_IN_STREAM = _build_interface_id(3, 1)
IID_SEQUENTIAL_OUT_STREAM = _build_interface_id(3, 2)
IID_IN_STREAM = _build_interface_id(3, 3)
IID_GET_PASSWORD = _build_interface_id(5, 0x10)
IID_SET_PROPERTIES = _build_interface_id(6, 3)
IID_OPEN_CALLBACK = _build_interface_id(6, 0x10)
IID_EXTRACT_CALLBACK = _build_interface_id(6, 0x20)
IID_GET_STREAM = _build_interface_id(6, 0x40)
IID_IN_ARCHIVE = _build_interface_id(6, 0x60)


class ComObject:
    """A reference to an object that 7-Zip implements. It is released on garbage collection."""

    def __init__(self, address: int) -> None:
        self._address = address
        self._virtual_table = ctypes.cast(address, POINTER(POINTER(c_void_p)))[0]
        self._methods: dict[int, Any] = {}

    @classmethod
    def create_handler(cls, handler_name: str) -> ComObject:
        """Create an IInArchive.

        Args:
            handler_name: 7-Zip's name for the format, in lower case.

        Returns:
            The new handler.

        Raises:
            LibraryError: If the library cannot be loaded, or lacks the handler.
        """
        pointer = c_void_p()
        load_library().CreateObject(get_class_id(handler_name), IID_IN_ARCHIVE, byref(pointer))
        if not pointer.value:
            raise MemoryError
        return cls(pointer.value)

    def call_method(self, slot: int, *arguments: Any) -> int:
        """Call a method of the object.

        Args:
            slot: The method's index in the virtual table.
            arguments: ctypes values.

        Returns:
            The HRESULT.
        """
        if slot not in self._methods:
            argument_types = [
                type(argument) if isinstance(argument, _INTEGER_TYPES) else c_void_p
                for argument in arguments
            ]
            prototype = _FUNCTION_TYPE(c_uint32, c_void_p, *argument_types)
            self._methods[slot] = prototype(self._virtual_table[slot])
        return int(self._methods[slot](self._address, *arguments))

    def query_interface(self, interface_id: bytes) -> ComObject | None:
        """Request another interface of the object.

        Args:
            interface_id: The interface's GUID.

        Returns:
            A new reference, or None if the object does not implement the interface.
        """
        pointer = c_void_p()
        self.call_method(_QUERY_INTERFACE_SLOT, interface_id, byref(pointer))
        return ComObject(pointer.value) if pointer.value else None

    def release(self) -> None:
        """Release the reference now."""
        if self._address:
            self.call_method(_RELEASE_SLOT)
            self._address = 0

    __del__ = release


class ComCallback:
    """The base class of Python objects that 7-Zip calls.

    The caller keeps each instance alive while 7-Zip holds it.

    Attributes:
        interfaces: For each virtual table, the GUIDs that select it and its methods in order.
        error: The exception that a method raised, which aborted 7-Zip's call.
        pointer: The address to pass to 7-Zip.
    """

    interfaces: ClassVar[dict[tuple[bytes, ...], Sequence[MethodSignature]]]
    error: BaseException | None = None

    def __init__(self) -> None:
        tables = self._build_virtual_tables()
        self._table_pointers = [c_void_p(ctypes.addressof(table)) for table in tables]
        self._addresses: dict[bytes, int] = {}
        for interface_ids, table_pointer in zip(self.interfaces, self._table_pointers, strict=True):
            address = ctypes.addressof(table_pointer)
            _CALLBACKS_BY_ADDRESS[address] = self
            self._addresses |= dict.fromkeys(interface_ids, address)
        self.pointer = c_void_p(ctypes.addressof(self._table_pointers[0]))

    def raise_error(self) -> None:
        """Raise and clear `error`, if it is set."""
        error = self.error
        self.error = None
        if error:
            raise error

    def _query_interface(self, interface_id_address: int, result: Any) -> int:
        result[0] = self._addresses.get(ctypes.string_at(interface_id_address, 16))
        return S_OK if result[0] else E_NOINTERFACE

    def _ignore_call(self, *_: object) -> None:
        """Implement a method that needs no action."""

    @classmethod
    @cache
    def _build_virtual_tables(cls) -> list[Any]:
        base_methods: list[MethodSignature] = [
            ("_query_interface", [c_void_p, POINTER(c_void_p)]),
            ("_ignore_call", []),  # AddRef
            ("_ignore_call", []),  # Release
        ]
        tables = []
        for methods in cls.interfaces.values():
            thunks = [
                _create_thunk(getattr(cls, name), argument_types)
                for name, argument_types in (*base_methods, *methods)
            ]
            tables.append((c_void_p * len(thunks))(*thunks))
        return tables


_CALLBACKS_BY_ADDRESS: WeakValueDictionary[int, ComCallback] = WeakValueDictionary()
_THUNKS: list[Any] = []  # keeps them alive: the virtual tables hold only their addresses


def _create_thunk(method: Callable[..., int | None], argument_types: Sequence[Any]) -> c_void_p:
    """Return the address of a new C function that calls `method`."""

    def call_method(this: int, *arguments: Any) -> int:
        callback = _CALLBACKS_BY_ADDRESS.get(this)
        if callback is None:
            return E_ABORT
        try:
            return method(callback, *arguments) or S_OK
        except BaseException as error:
            callback.error = callback.error or error
            return E_ABORT

    thunk = _FUNCTION_TYPE(c_uint32, c_void_p, *argument_types)(call_method)
    _THUNKS.append(thunk)
    return ctypes.cast(thunk, c_void_p)
