"""Windows API functions by category. Single names mostly identify the toolchain."""

from typing import NamedTuple


class ApiCategory(NamedTuple):
    """A group of functions with one purpose.

    Attributes:
        clause: Completes "functions that", in the syntax of `Feature.template`.
        functions: Their names without the suffix A or W, separated by spaces.
    """

    clause: str
    functions: str


API_CATEGORIES = {
    "resolve": ApiCategory(
        "{loads|load} libraries or {finds|find} functions",
        "LoadLibrary LoadLibraryEx GetProcAddress LdrLoadDll LdrGetProcedureAddress",
    ),
    "executable_memory": ApiCategory(
        "{makes|make} memory executable",
        "VirtualAlloc VirtualProtect NtAllocateVirtualMemory NtProtectVirtualMemory "
        "FlushInstructionCache",
    ),
    "inject": ApiCategory(
        "{writes|write} into other processes",
        "WriteProcessMemory ReadProcessMemory CreateRemoteThread VirtualAllocEx VirtualProtectEx "
        "SetThreadContext GetThreadContext NtUnmapViewOfSection ZwUnmapViewOfSection QueueUserAPC "
        "NtWriteVirtualMemory ZwWriteVirtualMemory RtlCreateUserThread NtCreateThreadEx "
        "NtQueueApcThread NtMapViewOfSection NtSetContextThread NtResumeThread",
    ),
    "list_processes": ApiCategory(
        "{lists|list} or {opens|open} other processes",
        "CreateToolhelp32Snapshot Process32First Process32Next EnumProcesses OpenProcess "
        "Module32First Module32Next EnumProcessModules GetModuleFileNameEx Thread32First "
        "NtQuerySystemInformation ZwQuerySystemInformation",
    ),
    "run": ApiCategory(
        "{starts|start} programs",
        "WinExec ShellExecute ShellExecuteEx CreateProcess CreateProcessAsUser "
        "CreateProcessWithToken",
    ),
    "pipes": ApiCategory(
        "{communicates|communicate} through pipes",
        "CreatePipe PeekNamedPipe DisconnectNamedPipe",
    ),
    "watch_keys": ApiCategory(
        "{watches|watch} the keyboard",
        "SetWindowsHookEx GetAsyncKeyState GetKeyboardState GetForegroundWindow GetKeyNameText "
        "RegisterRawInputDevices GetRawInputData ImmGetCompositionString GetLastInputInfo",
    ),
    "control_desktop": ApiCategory(
        "{controls|control} the desktop",
        "keybd_event mouse_event SendInput BlockInput SetCursorPos OpenInputDesktop OpenDesktop "
        "SetThreadDesktop OpenWindowStation SetProcessWindowStation GetCursorInfo SwapMouseButton",
    ),
    "capture": ApiCategory(
        "{records|record} video or sound",
        "capCreateCaptureWindow capGetDriverDescription waveInOpen waveInStart waveInGetNumDevs "
        "ICOpen ICSendMessage ICSeqCompressFrame DrawDibDraw",
    ),
    "screen": ApiCategory(
        "{copies|copy} from the screen",
        "BitBlt GetDIBits CreateDIBSection GetDesktopWindow CreateCompatibleBitmap",
    ),
    "clipboard": ApiCategory(
        "{uses|use} the clipboard",
        "OpenClipboard GetClipboardData SetClipboardData AddClipboardFormatListener",
    ),
    "download": ApiCategory(
        "{fetches|fetch} from the web",
        "InternetOpen InternetOpenUrl InternetReadFile InternetConnect HttpSendRequest "
        "HttpOpenRequest URLDownloadToFile WinHttpOpen WinHttpSendRequest FtpPutFile "
        "InternetGetConnectedState DeleteUrlCacheEntry",
    ),
    "connect": ApiCategory(
        "{connects|connect} to other machines",
        "socket connect send recv gethostbyname WSAStartup",
    ),
    "listen": ApiCategory(
        "{listens|listen} on the network",
        "bind listen accept",
    ),
    "services": ApiCategory(
        "{installs|install} or {controls|control} services",
        "CreateService OpenSCManager OpenService StartService ChangeServiceConfig "
        "ChangeServiceConfig2 DeleteService ControlService",
    ),
    "be_service": ApiCategory(
        "{lets|let} it run as a service",
        "RegisterServiceCtrlHandler SetServiceStatus StartServiceCtrlDispatcher",
    ),
    "privileges": ApiCategory(
        "{gains|gain} privileges or {shuts|shut} Windows down",
        "AdjustTokenPrivileges LookupPrivilegeValue OpenProcessToken ExitWindowsEx "
        "DuplicateTokenEx ImpersonateLoggedOnUser RtlAdjustPrivilege WTSQueryUserToken "
        "SetTokenInformation",
    ),
    "secrets": ApiCategory(
        "{reads|read} stored secrets or {changes|change} accounts",
        "CryptUnprotectData CredEnumerate LsaRetrievePrivateData LsaOpenPolicy "
        "PStoreCreateInstance RasEnumEntries RasGetEntryDialParams NetUserAdd "
        "NetLocalGroupAddMembers ClearEventLog MiniDumpWriteDump",
    ),
    "encrypt": ApiCategory(
        "{encrypts|encrypt} or {decrypts|decrypt}",
        "CryptEncrypt CryptDecrypt CryptGenKey CryptDeriveKey CryptImportKey BCryptEncrypt "
        "BCryptDecrypt RtlDecompressBuffer",
    ),
    "registry": ApiCategory(
        "{changes|change} the registry",
        "RegSetValueEx RegCreateKeyEx RegCreateKey RegDeleteKey RegDeleteValue RegSetValue "
        "SHDeleteKey SHSetValue RegRestoreKey",
    ),
    "drop_files": ApiCategory(
        "{copies|copy}, {hides|hide} or {deletes|delete} files",
        "CopyFile MoveFile MoveFileEx DeleteFile SetFileAttributes SetFileTime SHFileOperation",
    ),
    "system_folders": ApiCategory(
        "{finds|find} system directories",
        "GetTempPath GetSystemDirectory GetWindowsDirectory SHGetSpecialFolderPath "
        "SHGetFolderPath GetShortPathName ExpandEnvironmentStrings",
    ),
    "survey": ApiCategory(
        "{describes|describe} the machine or its drives",
        "GetComputerName GetUserName GetVolumeInformation GetLogicalDriveStrings "
        "GetDiskFreeSpaceEx GlobalMemoryStatus GlobalMemoryStatusEx GetAdaptersInfo gethostname "
        "WNetOpenEnum",
    ),
    "own_resources": ApiCategory(
        "{loads|load} the program's resources",
        "FindResource LoadResource SizeofResource LockResource FreeResource",
    ),
    "mutex": ApiCategory(
        "{limits|limit} it to one instance",
        "CreateMutex OpenMutex OpenEvent",
    ),
    "debuggers": ApiCategory(
        "{looks|look} for debuggers or other programs' windows",
        "CheckRemoteDebuggerPresent NtQueryInformationProcess ZwQueryInformationProcess "
        "NtSetInformationThread FindWindow FindWindowEx EnumWindows IsBadReadPtr",
    ),
    "win32_strings": ApiCategory(
        "{handles|handle} text without a C library",
        "lstrcat lstrcpy lstrlen lstrcmpi lstrcmp wsprintf RtlMoveMemory RtlZeroMemory",
    ),
    "console": ApiCategory(
        "{uses|use} a console",
        "GetConsoleMode WriteConsole GetConsoleCP SetConsoleCtrlHandler GetStdHandle",
    ),
    "modern_runtime": ApiCategory(
        "a newer C runtime needs",
        "IsDebuggerPresent SetUnhandledExceptionFilter QueryPerformanceCounter "
        "GetSystemTimeAsFileTime GetCurrentProcessId TerminateProcess",
    ),
    "c_streams": ApiCategory(
        "{belongs|belong} to the standard C library",
        "fprintf printf fflush fopen fclose fwrite malloc free exit _iob",
    ),
    "windows": ApiCategory(
        "{shows|show} windows",
        "CreateWindowEx DispatchMessage DefWindowProc ShowWindow DialogBoxParam MessageBox",
    ),
}

CATEGORIZED_FUNCTIONS = {
    f"{name}{suffix}".encode(): (category_index, name)
    for category_index, category in enumerate(API_CATEGORIES.values())
    for name in category.functions.split()
    for suffix in ("", "A", "W")
}
"""Maps an imported name to its category's index, and to its name without a suffix."""

WINSOCK_ORDINALS = {
    b"#1": b"accept",
    b"#2": b"bind",
    b"#4": b"connect",
    b"#13": b"listen",
    b"#16": b"recv",
    b"#19": b"send",
    b"#23": b"socket",
    b"#52": b"gethostbyname",
    b"#57": b"gethostname",
    b"#115": b"WSAStartup",
}
"""The categorized functions that programs import by their fixed ordinals."""
