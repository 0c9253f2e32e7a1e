"""Builds records in EMBER2024's layout, with pefile and plain loops and no code of malsight."""

import hashlib
import json
import math
import re
from collections import Counter

import pefile
import tlsh
from builders import create_file, make_class_bytes, make_pe, make_zip

KEYWORD_PATTERNS = {
    "/usr/": rb"/usr/",
    "javascript": rb"(?i)javascript",
    "get": rb"(?i)GET /",
    "file": rb"(?i)file",
}
DOS = "cblp cp crlc cparhdr minalloc maxalloc ss sp csum ip cs lfarlc ovno lfanew"
DOS += " magic oemid oeminfo"
OPTIONAL = """Magic MajorImageVersion MinorImageVersion MajorLinkerVersion MinorLinkerVersion
MajorOperatingSystemVersion MinorOperatingSystemVersion MajorSubsystemVersion MinorSubsystemVersion
SizeOfCode SizeOfHeaders SizeOfImage SizeOfInitializedData SizeOfUninitializedData BaseOfCode
SizeOfStackReserve SizeOfStackCommit SizeOfHeapReserve SizeOfHeapCommit
ImageBase SectionAlignment"""


def _list_set_flags(structure, prefix):
    return [
        name.removeprefix(prefix)
        for name, is_set in vars(structure).items()
        if name.startswith(prefix) and is_set
    ]


def _compute_byte_entropy(data):
    histogram = [0] * 256
    for start in range(0, max(len(data) - 2047, 1), 1024):
        counts = Counter(byte >> 4 for byte in data[start : start + 2048])
        level = int(-4 * sum(n / 2048 * math.log2(n / 2048) for n in counts.values()))
        for nibble, number in counts.items():
            histogram[16 * min(level, 15) + nibble] += number
    return histogram


def _compute_entropy(counts):
    total = counts.total()
    return -sum(count / total * math.log2(count / total) for count in counts.values())


def _to_record_key(field_name):
    return re.sub("(?<!^)([A-Z])", r"_\1", field_name).lower().replace("size_of", "sizeof")


def _list_function_names(entry):
    return [
        item.name.decode() if item.name else f"{entry.dll.decode()}:ordinal{item.ordinal}"
        for item in entry.imports
    ]


def _extract_pe_fields(pe):
    coff = pe.FILE_HEADER
    optional = pe.OPTIONAL_HEADER
    exports = getattr(getattr(pe, "DIRECTORY_ENTRY_EXPORT", None), "symbols", [])
    return {
        "header": {
            "coff": {
                "timestamp": coff.TimeDateStamp,
                "machine": pefile.MACHINE_TYPE[coff.Machine],
                "number_of_sections": coff.NumberOfSections,
                "number_of_symbols": coff.NumberOfSymbols,
                "sizeof_optional_header": coff.SizeOfOptionalHeader,
                "pointer_to_symbol_table": coff.PointerToSymbolTable,
                "characteristics": _list_set_flags(coff, "IMAGE_FILE_"),
            },
            "optional": {_to_record_key(name): getattr(optional, name) for name in OPTIONAL.split()}
            | {
                "checksum": optional.CheckSum,
                "number_of_rvas_and_sizes": optional.NumberOfRvaAndSizes,
                "address_of_entrypoint": optional.AddressOfEntryPoint,
                "subsystem": pefile.SUBSYSTEM_TYPE[optional.Subsystem],
                "dll_characteristics": _list_set_flags(optional, "IMAGE_DLLCHARACTERISTICS_"),
            },
            "dos": {f"e_{name}": getattr(pe.DOS_HEADER, f"e_{name}") for name in DOS.split()},
        },
        "section": {
            "sections": [
                {
                    "name": item.Name.strip(b"\0").decode().lower(),
                    "size": item.SizeOfRawData,
                    "vsize": item.Misc_VirtualSize,
                    "entropy": item.get_entropy(),
                    "size_ratio": item.SizeOfRawData / len(pe.__data__),
                    "vsize_ratio": item.SizeOfRawData / max(item.Misc_VirtualSize, 1),
                    "props": _list_set_flags(item, "IMAGE_SCN_"),
                }
                for item in pe.sections
            ]
        },
        "imports": {
            entry.dll.decode(): _list_function_names(entry)
            for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
        },
        "exports": [item.name.decode() for item in exports],
        "datadirectories": [
            {"has_relocs": 0},
            *(
                {"name": item.name, "size": item.Size, "virtual_address": item.VirtualAddress}
                for item in optional.DATA_DIRECTORY
            ),
        ],
        "richheader": pe.RICH_HEADER.values if pe.RICH_HEADER else [],
    }


def make_record(data, **extra_fields):
    strings = re.findall(rb"[ -\x7f]{5,}", data)
    is_pe = data.startswith(b"MZ")
    counts = Counter(data)
    character_counts = Counter(b"".join(strings))
    return {
        "sha256": hashlib.sha256(data).hexdigest(),
        "tlsh": tlsh.hash(data),
        "general": {
            "size": len(data),
            "entropy": _compute_entropy(counts),
            "is_pe": int(is_pe),
            "start_bytes": list(data[:4]),
        },
        "histogram": [counts[byte] for byte in range(256)],
        "byteentropy": _compute_byte_entropy(data),
        "strings": {
            "numstrings": len(strings),
            "avlength": character_counts.total() / max(len(strings), 1),
            "printables": character_counts.total(),
            "printabledist": [character_counts[byte] for byte in range(32, 128)],
            "entropy": _compute_entropy(character_counts),
            "string_counts": {
                word: len([string for string in strings if re.search(pattern, string)])
                for word, pattern in KEYWORD_PATTERNS.items()
            },
        },
        "header": {},
        "section": {},
        "imports": {},
        "exports": [],
        "datadirectories": [],
        "richheader": [],
        "authenticode": {},
        "pefilewarnings": [],
        **(_extract_pe_fields(pefile.PE(data=data)) if is_pe else {}),
        **extra_fields,
    }


def encode_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def make_elf(content):
    return b"\x7fELF" + content


def make_labeled_records(wrap, file_type, seeds, kinds=("benign", "benign", "alpha", "beta")):
    """Build records of each class. A higher seed gives a later submission date."""
    return [
        make_record(
            wrap(make_class_bytes(kind, 1000 * class_index + seed)),
            label=int(kind != "benign"),
            family=None if kind == "benign" else kind,
            file_type=file_type,
            first_submission_date=1_700_000_000 + seed * 6 * 86_400,
        )
        for seed in seeds
        for class_index, kind in enumerate(kinds)
    ]


def create_ember_directory(root):
    """Write a small data set with the directory layout of the download."""
    for file_type, wrap in (("Win32", make_pe), ("ELF", make_elf), ("APK", b"PK\3\4".__add__)):
        for part, weeks in (("train", (range(8), range(8, 16))), ("test", (range(16, 26),))):
            members = {
                f"w{w.start}_{part}.jsonl": encode_json_lines(
                    make_labeled_records(wrap, file_type, w)
                )
                for w in weeks
            }
            create_file(root / f"{file_type}_{part}.zip", make_zip(members))
    challenge_records = make_labeled_records(make_pe, "Win32", range(30, 33), ("alpha", "beta"))
    create_file(
        root / "challenge.zip", make_zip({"challenge.jsonl": encode_json_lines(challenge_records)})
    )
    create_file(root / "README.md", "# A data set")
    create_file(root / ".cache" / "huggingface" / "a.zip", "")
    return root
