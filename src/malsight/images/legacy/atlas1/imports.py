"""The tile of imports: how many, from which libraries, and for what.

Functions count by purpose, not by name, since single names mostly tell the toolchain.
"""

import struct
from collections.abc import Iterator

import numpy as np

from malsight.images.legacy.atlas1.view import Patch, SampleView, encode_magnitude

_API_CATEGORIES = (
    "LoadLibrary GetProcAddress",
    "VirtualAlloc VirtualProtect",
    "WriteProcessMemory ReadProcessMemory CreateRemoteThread VirtualAllocEx VirtualProtectEx "
    "SetThreadContext NtUnmapViewOfSection ZwUnmapViewOfSection",
    "CreateToolhelp32Snapshot Process32First Process32Next EnumProcesses OpenProcess Module32First",
    "WinExec ShellExecute CreateProcess",
    "SetWindowsHookEx GetAsyncKeyState keybd_event mouse_event GetForegroundWindow BlockInput",
    "capCreateCaptureWindow capGetDriverDescription waveInOpen waveInStart ICOpen ICSendMessage "
    "DrawDibDraw",
    "InternetOpen InternetOpenUrl InternetReadFile InternetConnect HttpSendRequest "
    "HttpOpenRequest URLDownloadToFile",
    "CreateService OpenSCManager StartService ChangeServiceConfig DeleteService "
    "RegisterServiceCtrlHandler SetServiceStatus",
    "AdjustTokenPrivileges LookupPrivilegeValue OpenProcessToken ExitWindowsEx",
    "RegSetValueEx RegCreateKeyEx RegCreateKey RegDeleteKey RegDeleteValue RegSetValue",
    "CopyFile MoveFile MoveFileEx DeleteFile GetTempPath GetSystemDirectory GetWindowsDirectory "
    "SetFileAttributes",
    "FindResource LoadResource SizeofResource LockResource",
    "CreateMutex OpenMutex",
    "GetConsoleMode WriteConsole GetConsoleCP SetConsoleCtrlHandler GetStdHandle",
    "IsDebuggerPresent SetUnhandledExceptionFilter QueryPerformanceCounter "
    "GetSystemTimeAsFileTime GetCurrentProcessId TerminateProcess",
    "fprintf printf fflush fopen fclose fwrite malloc free exit _iob",
    "CreateWindowEx DispatchMessage DefWindowProc ShowWindow DialogBoxParam MessageBox",
)
_FUNCTIONS = {
    f"{name}{suffix}".encode(): (category, name)
    for category, names in enumerate(_API_CATEGORIES)
    for name in names.split()
    for suffix in ("", "A", "W")
}
_LIBRARIES = dict.fromkeys(
    b"kernel32 user32 advapi32 gdi32 ole32 shell32 oleaut32 comctl32 winmm ws2_32 comdlg32 msvcrt "
    b"winspool.drv wininet msvbvm60 version shlwapi rasapi32 wsock32 msvfw32 oledlg netapi32 "
    b"urlmon avicap32 ntdll psapi iphlpapi mpr crypt32 mscoree ntoskrnl.exe rpcrt4 imm32".split()
)
_RUNTIMES = (b"msvcr", b"msvcp", b"vcruntime", b"api-ms", b"ucrt")
_MAX_LIBRARIES, _MAX_THUNK_COUNT, _MAX_NAMES = 48, 256, 768
_MAX_NAME_LENGTH, _MAX_NAME_BLOCK_SIZE = 48, 1 << 16


def draw_imports(view: SampleView) -> Iterator[Patch]:
    """Draw the import counts, the libraries, the API categories and the export count."""
    headers = view.headers
    if not headers:
        return
    libraries: list[bytes] = []
    names: list[bytes] = []
    tables: list[range] = []
    library_spans: list[range] = []
    name_spans: list[range] = []
    function_count = 0
    ordinal_count = 0
    lacks_lookup_table = False
    width = headers.bits // 8
    for span, name_offset, thunks_offset, has_lookup_table in _iter_descriptors(view):
        library = view.read(name_offset, _MAX_NAME_LENGTH).partition(b"\0")[0]
        libraries.append(library.lower().removesuffix(b".dll"))
        library_spans.append(range(name_offset, name_offset + len(library) + 1))
        tables.append(span)
        lacks_lookup_table |= not has_lookup_table
        if thunks_offset is None:
            continue
        thunks = np.frombuffer(
            view.read(thunks_offset, width * _MAX_THUNK_COUNT) + bytes(width), f"<u{width}"
        )
        used = thunks[: thunks.argmin()]
        tables.append(range(thunks_offset, thunks_offset + width * (len(used) + 1)))
        addresses = used[used < 1 << 31].tolist()
        function_count += len(used)
        ordinal_count += len(used) - len(addresses)
        addresses = addresses[: _MAX_NAMES - len(names)]
        lowest = min(addresses, default=0)
        first = view.convert_address(lowest)
        if addresses and first is not None:
            size = min(max(addresses) - lowest, _MAX_NAME_BLOCK_SIZE) + _MAX_NAME_LENGTH
            block = view.read(first, size) + b"\0"
            base = lowest - 2  # a hint precedes each name
            find = block.find
            names += [block[address - base : find(0, address - base)] for address in addresses]
            name_spans.append(
                range(first, first + min(size, block.find(0, size - _MAX_NAME_LENGTH + 2) + 1))
            )

    counts = len(libraries), function_count, ordinal_count, function_count / max(len(libraries), 1)
    yield (
        [*(2 * encode_magnitude(number) for number in counts), 255 if lacks_lookup_table else 0],
        tables,
    )
    present = set(libraries)
    others = [library for library in libraries if library not in _LIBRARIES]
    runtimes = sum([library.startswith(_RUNTIMES) for library in others])
    kinds = len(libraries) - len(present), runtimes, len(others) - runtimes
    yield (
        [*(16 * n for n in kinds), *[255 if name in present else 0 for name in _LIBRARIES]],
        library_spans,
    )
    category_pixels = [0] * len(_API_CATEGORIES)
    for category, _ in {_FUNCTIONS[name] for name in _FUNCTIONS.keys() & names}:
        category_pixels[category] += 25
    endings = b"\0".join([*names, b""])
    narrow, wide = endings.count(b"A\0"), endings.count(b"W\0")
    yield [*category_pixels, 255 * (narrow + 1) // (narrow + wide + 2)], name_spans
    exports = view.convert_address(headers.directories["export"].address)
    if exports is not None:
        number = int.from_bytes(view.read(exports + 20, 4), "little")
        yield (2 * encode_magnitude(number),), (range(exports + 20, exports + 24),)


def _iter_descriptors(view: SampleView) -> Iterator[tuple[range, int, int | None, bool]]:
    """Yield each descriptor's bytes, name offset, thunk offset, and whether it has a lookup."""
    offset = (
        view.convert_address(view.headers.directories["import"].address) if view.headers else None
    )
    if offset is None:
        return
    for lookup, _, _, name, thunks in struct.iter_unpack(
        "<5I", view.read(offset, 20 * _MAX_LIBRARIES)
    ):
        name_offset = view.convert_address(name)
        if name_offset is None:
            return
        yield (
            range(offset, offset + 20),
            name_offset,
            view.convert_address(lookup or thunks),
            bool(lookup),
        )
        offset += 20
