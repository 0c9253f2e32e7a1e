"""Builds harmless synthetic inputs. They test mechanics, and are no evidence of accuracy."""

import io
import math
import struct
import tarfile
import zipfile
from email.message import EmailMessage
from pathlib import Path

import numpy as np
import pip
import pyzipper
from PIL import Image

LAUNCHERS = sorted((Path(pip.__file__).parent / "_vendor" / "distlib").glob("*.exe"))
# The characteristics of PE sections.
CODE_SECTION_FLAGS = 0x60000020
DATA_SECTION_FLAGS = 0xC0000040

_FILE_ALIGNMENT = 512
_HEADERS_SIZE = 1024
_FIRST_SECTION_RVA = 0x1000
_SECTION_RVA_STRIDE = 0x100000
_BYTE_RANGE_BY_CLASS = {"benign": (1, 90), "alpha": (90, 170), "beta": (170, 256)}

TINY_SETTINGS = {
    "renderer.size": 16,
    "encoder.name": "builders:build_tiny_network",
    "training.epochs": 12,
    "training.patience": 12,
    "training.batch_size": 8,
    "training.learning_rate": 0.02,
}
TINY_OPTIONS = [
    "--recipe=grayscale",
    *(f"--set={key}={value}" for key, value in TINY_SETTINGS.items()),
]


def build_tiny_network():
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.AdaptiveAvgPool2d(2)
    )


def make_random_bytes(seed, size=3000, low=1, high=256):
    """Return `size` reproducible random bytes from the range `[low, high)`."""
    return np.random.default_rng(seed).integers(low, high, size, np.uint8).tobytes()


def _pad_to_multiple(data, alignment):
    return data.ljust(math.ceil(len(data) / alignment) * alignment, b"\0")


def _build_optional_header(bits, entry_point, dotnet):
    header = bytearray(224 if bits == 32 else 240)
    magic = 0x10B if bits == 32 else 0x20B
    struct.pack_into("<HBB12xI", header, 0, magic, 14, 0, entry_point)
    struct.pack_into("<II20xI4xH", header, 32, 0x1000, _FILE_ALIGNMENT, _HEADERS_SIZE, 3)
    struct.pack_into("<I", header, len(header) - 132, 16)  # NumberOfRvaAndSizes
    if dotnet:
        struct.pack_into("<II", header, len(header) - 16, _FIRST_SECTION_RVA, 72)
    return header


def make_pe(
    *sections, bits=32, entry_point=0x1000, dotnet=False, dll=False, timestamp=0, machine=None
):
    """Build a PE whose first section is code, and whose other sections are data."""
    section_table = b""
    section_data = b""
    for index, section in enumerate(sections):
        data = _pad_to_multiple(section, _FILE_ALIGNMENT)
        name = b".data" if index else b".text"
        flags = DATA_SECTION_FLAGS if index else CODE_SECTION_FLAGS
        rva = _FIRST_SECTION_RVA + _SECTION_RVA_STRIDE * index
        offset = _HEADERS_SIZE + len(section_data)
        section_table += struct.pack("<8sIIII12xI", name, len(data), rva, len(data), offset, flags)
        section_data += data

    optional_header = _build_optional_header(bits, entry_point, dotnet)
    default_machine = 0x14C if bits == 32 else 0x8664
    characteristics = 0x2102 if dll else 0x102
    coff_header = struct.pack(
        "<HHI8xHH",
        machine or default_machine,
        len(sections),
        timestamp,
        len(optional_header),
        characteristics,
    )
    dos_header = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 128).ljust(68, b"\0")
    headers = dos_header + b"PE\0\0" + coff_header + optional_header + section_table
    return headers.ljust(_HEADERS_SIZE, b"\0") + section_data


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def make_aes_zip(members, password="infected"):
    buffer = io.BytesIO()
    with pyzipper.AESZipFile(
        buffer, "w", zipfile.ZIP_DEFLATED, encryption=pyzipper.WZ_AES
    ) as archive:
        archive.setpassword(password.encode())
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def make_tar(members, codec=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{codec}") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def make_docx(content):
    return make_zip({"[Content_Types].xml": "<Types/>", "word/document.xml": content})


def make_pdf(content):
    header = b"%%PDF-1.7\n1 0 obj\n<< /Length %d >>\nstream\n" % len(content)
    return header + content + b"\nendstream\nendobj\n%%EOF\n"


def make_ole(content):
    return bytes.fromhex("d0cf11e0a1b11ae1").ljust(512, b"\0") + content


def make_byteplot(data, width=64, mode="L", image_format="PNG"):
    """Encode `data` as an image with one byte in each pixel."""
    pixels = _pad_to_multiple(data, width)
    image = Image.frombytes("L", (width, len(pixels) // width), pixels)
    buffer = io.BytesIO()
    image.convert(mode).save(buffer, image_format)
    return buffer.getvalue()


def make_hexdump(data):
    lines = (
        f"{0x401000 + offset:08X} {data[offset : offset + 16].hex(' ').upper()}\r\n"
        for offset in range(0, len(data), 16)
    )
    return "".join(lines).encode()


def make_class_bytes(class_name, seed):
    """Return bytes whose value range identifies their class, and that have no near-duplicate."""
    low, high = _BYTE_RANGE_BY_CLASS[class_name]
    return make_random_bytes([seed, low], 3000, low, high)


def create_file(path, data):
    """Write text or bytes to `path`, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def create_class_directories(
    root, class_names=("benign", "alpha"), sample_count=20, wrap=make_pe, suffix="", first_seed=0
):
    """Create one directory of samples for each class under `root`, and return `root`."""
    for class_name in class_names:
        for seed in range(first_seed, first_seed + sample_count):
            create_file(
                root / class_name / f"{seed}{suffix}", wrap(make_class_bytes(class_name, seed))
            )
    return root


def make_eicar():
    """Return the EICAR test file, which is reversed here so that scanners ignore this source."""
    return b"*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\\4[PA@%P!O5X"[::-1]


def make_mail(**attachments):
    message = EmailMessage()
    message["From"] = "a@example.org"
    message["To"] = "b@example.org"
    message["Subject"] = "Hello"
    message.set_content("Some words.")
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message.as_bytes()
