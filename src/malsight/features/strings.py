"""Counts the keywords of each category in the parts of a file that hold its text."""

from collections.abc import Sequence
from functools import cache
from typing import override

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, Implementation

from malsight.features.extractor import (
    ALL_FILE_TYPES,
    Evidence,
    FeatureExtractor,
    get_file_metadata,
)
from malsight.features.feature import Feature, Scale
from malsight.features.pe.strings import join_function_names, read_text_blocks
from malsight.samples import Sample

# Each category's description, and its keywords separated by "|".
_CATEGORIES = {
    "autostart": (
        "starting with Windows",
        r"currentversion\run|installed components|controlset\services|controlset001"
        r"|winlogon|servicedll"
        r"|stubpath|netsvcs|autorun.inf|schtasks|policies\explorer|image file execution"
        r"|appinit_dlls",
    ),
    "system_programs": (
        "Windows system programs",
        "svchost|explorer.exe|iexplore|cmd.exe|rundll32|regsvr32|userinit|lsass|taskmgr"
        "|mshta|wscript",
    ),
    "shell_commands": (
        "shell commands",
        "/c del|cmd /c|comspec|> nul|>nul|if exist|goto |taskkill|net stop|net user|netsh|attrib "
        "|ping 1|ping -n|vssadmin|bcdedit|powershell|-encodedcommand|del %",
    ),
    "programs": (
        "the file extensions of programs and scripts",
        ".exe|.bat|.vbs|.scr|.pif|.ini|.tmp|.dat|.sys|.lnk",
    ),
    "system_folders": (
        "Windows system directories",
        r"system32|%systemroot%|%appdata%|%temp%|%windir%|\drivers\|program files"
        r"|:\windows|recycler|\startup",
    ),
    "web": (
        "web requests",
        "http://|mozilla/|user-agent|http/1.|privmsg|get /|post /|msie |.php|.asp",
    ),
    "hidden_hosts": (
        "services that hide a server",
        "no-ip.|dyndns|3322.org|duckdns|.onion|pastebin|ngrok|api.telegram"
        "|discord.com/api|127.0.0.1",
    ),
    "security_products": (
        "security products or analysts' tools",
        "avp.exe|kaspersky|nod32|mcafee|norton|avast|360tray|360safe|defender|antivir"
        "|firewall|ollydbg"
        "|wireshark|sbiedll|sandbox|vmware|vbox|ntice|regmon|filemon",
    ),
    "spying": (
        "keystrokes, secrets or a camera",
        "[enter]|[tab]|[esc]|[del|[back|[caps|<enter>|keylog|webcam|screenshot|wallet|login data"
        "|logins.json|signons|rasphone|winsta0|sedebugprivilege|seshutdownprivilege",
    ),
    "ransom": ("ransom notes", "bitcoin|ransom|your files|decrypt"),
    "inject": (
        "functions that write into other processes",
        join_function_names("inject") + "|rtlmovememory|callwindowproc",
    ),
    "spy_functions": (
        "functions that watch or control the desktop",
        join_function_names("watch_keys", "control_desktop", "capture"),
    ),
    "system_functions": (
        "functions that access processes, services or secrets",
        join_function_names("list_processes", "services", "privileges", "secrets", "run"),
    ),
    "web_functions": ("functions that fetch from the web", join_function_names("download")),
    "loader_functions": (
        "functions that a loader needs",
        join_function_names("resolve", "executable_memory") + "|exitprocess",
    ),
    "libraries": (
        "Windows libraries",
        "kernel32|user32|advapi32|shell32|ntdll|ws2_32|wininet|urlmon|psapi|avicap32|shlwapi",
    ),
    "inner_program": ("the header of another program", "this program cannot|this program must"),
    "help": ("a tool's help text", "usage:|version|copyright|license|option|--help|argument"),
    "messages": (
        "error messages",
        "error|fail|invalid|cannot|unable to|could not|unknown|expected|out of memory"
        "|warning|assert",
    ),
    "formats": ("text formatting", " %s |: %s|'%s'|%d|%s\\|%s%s|\"%s\""),
    "sources": ("source files or debugging symbols", ".cpp|.pdb|.pas|/src/|\\src\\"),
    "document_actions": (
        "a PDF's scripts and actions",
        "/javascript|/js |/js(|/openaction|/launch|/embeddedfile",
    ),
    "macros": ("Office macros", "vbaproject|autoopen|auto_open|_open|oleobject|createobject"),
}
_KEYWORDS = [
    (category_index, keyword.lower().encode())
    for category_index, (_, keywords) in enumerate(_CATEGORIES.values())
    for keyword in keywords.split("|")
]
_MAX_BLOCK_SIZE = 16384
_LOWERCASE_TABLE = bytes(range(256)).lower()
_PROSE_TABLE = bytes(byte == 32 or 97 <= byte <= 122 for byte in range(256))
_EIGHT_PROSE_BYTES = 0x0101010101010101


class StringsExtractor(FeatureExtractor):
    """Counts distinct keywords, in ASCII or UTF-16 and in either case."""

    name = "strings"
    version = 1
    file_types = ALL_FILE_TYPES
    features = (
        *(
            Feature(name, Scale.COUNT, "has {} {string|strings} related to " + description)
            for name, (description, _) in _CATEGORIES.items()
        ),
        Feature("prose", Scale.SIZE, "has about {} {byte|bytes} of prose", "has no prose"),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        text = _normalize_text(b"".join([data for _, data in _read_blocks(sample)]))
        matches = _build_automaton().find_matches_as_indexes(text, overlapping=True)
        counts = [0] * len(_CATEGORIES)
        for keyword_index in {match[0] for match in matches}:
            category_index, _ = _KEYWORDS[keyword_index]
            counts[category_index] += 1
        prose_flags = np.frombuffer(text.translate(_PROSE_TABLE), np.uint64, len(text) // 8)
        prose_size = 8 * int(np.count_nonzero(prose_flags == _EIGHT_PROSE_BYTES))
        return [*counts, prose_size]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        blocks = _read_blocks(sample)
        # For each category, the bytes and the text of each keyword's first occurrence.
        spans: list[dict[int, range]] = [{} for _ in _CATEGORIES]
        texts: list[dict[int, str]] = [{} for _ in _CATEGORIES]
        for block_span, data in blocks:
            offsets = np.flatnonzero(np.frombuffer(data, np.uint8)).tolist()
            text = _normalize_text(data)
            matches = _build_automaton().find_matches_as_indexes(text, overlapping=True)
            for keyword_index, start, stop in matches:
                category_index, _ = _KEYWORDS[keyword_index]
                match_slice = slice(offsets[start], offsets[stop - 1] + 1)
                match_text = data[match_slice].replace(b"\0", b"").decode()
                spans[category_index].setdefault(keyword_index, block_span[match_slice])
                texts[category_index].setdefault(keyword_index, match_text)
        return [
            *(
                Evidence(list(category_spans.values()), list(category_texts.values()))
                for category_spans, category_texts in zip(spans, texts, strict=True)
            ),
            Evidence([span for span, _ in blocks]),
        ]


@cache
def _build_automaton() -> BytesAhoCorasick:
    keywords = [keyword for _, keyword in _KEYWORDS]
    return BytesAhoCorasick(keywords, implementation=Implementation.DFA)


def _normalize_text(data: bytes) -> bytes:
    """Convert to lower case and delete zero bytes, which makes UTF-16 text ASCII."""
    return data.translate(_LOWERCASE_TABLE, b"\0")


def _read_blocks(sample: Sample) -> list[tuple[range, bytes]]:
    """Return the offsets and bytes of the blocks to search: by default, the first and the last."""
    metadata = get_file_metadata(sample)
    if metadata.pe:
        return read_text_blocks(metadata.pe, _MAX_BLOCK_SIZE)
    file_span = range(metadata.size)
    spans = [file_span[:_MAX_BLOCK_SIZE], file_span[_MAX_BLOCK_SIZE:][-_MAX_BLOCK_SIZE:]]
    return [(span, bytes(metadata.data[span.start : span.stop])) for span in spans]
