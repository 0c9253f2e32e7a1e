"""Builds a file of each container format, with the real tool wherever Debian has one."""

import base64
import binascii
import bz2
import gzip
import io
import lzma
import os
import shutil
import struct
import subprocess
import tempfile
import zlib
from email.message import EmailMessage
from functools import partial
from itertools import batched
from pathlib import Path

import pypdf
import pytest
from builders import create_file, make_aes_zip, make_random_bytes, make_tar, make_zip
from bundle_builders import (
    make_asar,
    make_autoit,
    make_dotnet_bundle,
    make_inno_setup,
    make_pyinstaller,
    make_pyz,
)

_PATH = os.environ["PATH"] + os.pathsep + "/usr/sbin"
_7ZIP_COMMAND = "7zz" if shutil.which("7zz") else "7z"


def build_with_tool(tools, script, members, **extra_files):
    """Run `script` with the members in the directory `in`, and return the file `out`."""
    missing_tools = [name for name in tools.split() if not shutil.which(name, path=_PATH)]
    if missing_tools:
        pytest.skip(f"needs {' and '.join(missing_tools)}, which `make tools` installs")
    with tempfile.TemporaryDirectory() as directory:
        files = {f"in/{name}": data for name, data in members.items()} | extra_files
        for name, data in files.items():
            os.utime(create_file(Path(directory, name), data), (10**9, 10**9))
        environment = os.environ | {"PATH": _PATH, "LC_ALL": "C.UTF-8"}
        process = subprocess.run(
            ["sh", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return Path(directory, "out").read_bytes()


def _create_tool_builder(tools, script):
    return partial(build_with_tool, tools, script)


def _create_7zip_builder(options):
    return _create_tool_builder(_7ZIP_COMMAND, f"cd in; {_7ZIP_COMMAND} a {options} ../out. *")


def make_zipcrypto_zip(members, password="infected"):
    return _create_7zip_builder(f"-tzip -p{password}")(members)


def make_7z(members, password=None, options=""):
    return _create_7zip_builder(f"-t7z {options} " + (f"-p{password}" if password else ""))(members)


def make_msi(members):
    files = "".join(
        f'<File Id="f{index}" Name="{name}" Source="in/{name}"/>'
        for index, name in enumerate(members)
    )
    guid = "00000000-0000-0000-0000-00000000000"
    source = f"""<Wix xmlns="http://schemas.microsoft.com/wix/2006/wi">
    <Product Id="{guid}1" UpgradeCode="{guid}2" Name="a" Language="1033" Version="1.0.0"
      Manufacturer="a"><Package InstallerVersion="200" Compressed="yes"/>
    <Media Id="1" Cabinet="a.cab" EmbedCab="yes"/>
    <Directory Id="TARGETDIR" Name="SourceDir"><Component Id="c" Guid="{guid}3">{files}</Component>
    </Directory><Feature Id="all" Level="1"><ComponentRef Id="c"/></Feature></Product></Wix>"""
    return build_with_tool("wixl", "wixl -o out wxs", members, wxs=source)


def make_nsis(members, compressor="zlib"):
    script = f"OutFile out\nSetCompressor {compressor}\nSection\nSetOutPath $TEMP\nFile in/*\n"
    return build_with_tool("makensis", "makensis nsi", members, nsi=script + "SectionEnd\n")


def make_rpm(members):
    spec = "Name: a\nVersion: 1\nRelease: 1\nSummary: a\nLicense: MIT\nBuildArch: noarch\n"
    spec += "AutoReqProv: no\n%global __os_install_post %{nil}\n%description\na\n"
    spec += "%install\ncp %{_topdir}/in/* %{buildroot}\n%files\n/*\n"
    script = 'HOME=$PWD rpmbuild -bb -D "_topdir $PWD" spec; mv RPMS/*/* out'
    return build_with_tool("rpmbuild", script, members, spec=spec)


def make_deb(members):
    control = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    return build_with_tool("dpkg-deb", "dpkg-deb -b in out", members | {"DEBIAN/control": control})


make_iso = _create_tool_builder("genisoimage", "genisoimage -J -no-pad -o out in")
make_compound = _create_tool_builder("gsf", "cd in; gsf createole ../out *")
_FAT_SCRIPT = "mformat -C -f 360 -i out ::; mcopy -i out in/* ::"
_DISK_SCRIPT = "truncate -s 4M disk; echo 'label: {}\n2048,2880' | sfdisk disk;"
_DISK_SCRIPT += "mformat -T 2880 -i disk@@1M ::; mcopy -i disk@@1M in/* ::;"


def _create_disk_builder(image_format, partition_table="dos"):
    script = _DISK_SCRIPT.format(partition_table) + f"qemu-img convert -O {image_format} disk out"
    return _create_tool_builder("sfdisk mformat qemu-img", script)


RAR4_SIGNATURE = b"Rar!\x1a\7\0"


def build_rar4_block(block_type, flags, fields=b""):
    header = struct.pack("<BHH", block_type, flags, 7 + len(fields)) + fields
    return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header


def build_rar4_file(name, data, flags=0, size=None, block_type=0x74):
    """Return a stored file's block. `size` is that of the whole file, if `data` is a fragment."""
    sizes = len(data), size or len(data)
    fields = struct.pack(
        "<IIBIIBBHI", *sizes, 2, zlib.crc32(data), 0x21 << 16, 20, 0x30, len(name), 0x20
    )
    return build_rar4_block(block_type, 0x8000 | flags, fields + name.encode()) + data


def make_rar(members):
    """Return a stored RAR 4 archive. No free tool writes RAR."""
    files = b"".join(build_rar4_file(name, data) for name, data in members.items())
    return RAR4_SIGNATURE + build_rar4_block(0x73, 0, bytes(6)) + files + build_rar4_block(0x7B, 0)


def encode_rar5_integer(value):
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + encode_rar5_integer(value >> 7)


def build_rar5_block(fields):
    header = encode_rar5_integer(len(fields)) + fields
    return struct.pack("<I", zlib.crc32(header)) + header


def make_rar5(members):
    archive = b"Rar!\x1a\7\1\0" + build_rar5_block(b"\1\0\0")
    for name, data in members.items():
        size = encode_rar5_integer(len(data))
        crc = struct.pack("<I", zlib.crc32(data))
        name_field = encode_rar5_integer(len(name)) + name.encode()
        fields = b"\2\2" + size + b"\4" + size + b"\x20" + crc + b"\0\0" + name_field
        archive += build_rar5_block(fields) + data
    return archive + build_rar5_block(b"\5\0\0")


def _compute_crc16(data):
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 if crc & 1 else crc >> 1
    return crc


def make_lzh(members):
    """Return a stored LZH archive with level-0 headers."""
    archive = b""
    for name, data in members.items():
        header = b"-lh0-" + struct.pack("<IIIBBB", len(data), len(data), 0, 0x20, 0, len(name))
        header += name.encode() + struct.pack("<H", _compute_crc16(data))
        archive += bytes([len(header), sum(header) & 255]) + header + data
    return archive + b"\0"


def make_chm(members):
    source = "".join(f"\\cfg{{chm-extra-file}}{{in/{name}}}{{{name}}}\n" for name in members)
    return build_with_tool("halibut", "halibut --chm=out but", members, but=source + "\n\\C{a} A\n")


def _build_message(members, text="Please see the attachment.", encoding="base64"):
    mail = EmailMessage()
    mail["From"] = "a@example.com"
    mail["To"] = "b@example.com"
    mail["Subject"] = "Invoice"
    mail.set_content(text)
    for name, data in members.items():
        if isinstance(data, EmailMessage):
            mail.add_attachment(data, filename=name)
        else:
            mail.add_attachment(data, "application", "octet-stream", filename=name, cte=encoding)
    return mail


def make_mail(members, **options):
    return _build_message(members, **options).as_bytes()


def make_mbox(members):
    separator = b"From a@example.com Mon Jan  4 10:00:00 2021\n"
    return b"".join(separator + make_mail({name: data}) + b"\n" for name, data in members.items())


def encode_uu(members):
    text = b""
    for name, data in members.items():
        lines = (binascii.b2a_uu(data[offset : offset + 45]) for offset in range(0, len(data), 45))
        text += b"begin 644 %b\n%b`\nend\n" % (name.encode(), b"".join(lines))
    return text


def encode_yenc(members, line_size=128):
    text = b""
    for name, data in members.items():
        shifted = (bytes([(byte + 42) & 255]) for byte in data)
        units = [b"=%c" % (unit[0] + 64) if unit in b"\0\n\r=" else unit for unit in shifted]
        lines = b"".join(
            b"".join(line) + b"\r\n" for line in batched(units, line_size, strict=False)
        )
        text += b"=ybegin line=%d size=%d name=%b\r\n" % (line_size, len(data), name.encode())
        text += lines + b"=yend size=%d crc32=%08x\r\n" % (len(data), zlib.crc32(data))
    return text


def make_msg(members):
    streams = {"__substg1.0_0037001F": "Invoice".encode("utf-16-le")}
    for number, (name, data) in enumerate(members.items()):
        storage = f"__attach_version1.0_#{number:08X}/__substg1.0_"
        streams |= {storage + "37010102": data, storage + "3707001F": name.encode("utf-16-le")}
    return make_compound(streams)


def make_tnef(members):
    def build_attribute(level, number, value_type, value):
        checksum = struct.pack("<H", sum(value) & 0xFFFF)
        return struct.pack("<BHHI", level, number, value_type, len(value)) + value + checksum

    output = b"\x78\x9f\x3e\x22\1\0" + build_attribute(1, 0x9006, 8, b"\0\0\1\0")
    for name, data in members.items():
        output += build_attribute(2, 0x9002, 6, bytes(14)) + build_attribute(
            2, 0x8010, 1, name.encode() + b"\0"
        )
        output += build_attribute(2, 0x800F, 6, data)
    return output


def build_ole_package(name, data):
    """Return the stream in which Windows' Packager embeds a file."""
    name = name.encode() + b"\0"
    native = b"\2\0" + name * 2 + struct.pack("<II", 0x30000, len(name)) + name
    native += struct.pack("<I", len(data)) + data + bytes(12)
    return struct.pack("<I", len(native)) + native


def make_doc(members):
    objects = (build_ole_package(*member) for member in members.items())
    streams = {f"ObjectPool/_{index}/\1Ole10Native": data for index, data in enumerate(objects)}
    return make_compound({"WordDocument": make_random_bytes(0), **streams})


def make_ppt(members):
    records = b""
    for member in members.items():
        storage = make_compound({"\1Ole10Native": build_ole_package(*member)})
        compressed = zlib.compress(storage)
        records += (
            struct.pack("<HHII", 0x10, 0x1011, 4 + len(compressed), len(storage)) + compressed
        )
    return make_compound({"PowerPoint Document": make_random_bytes(0) + records})


def make_ooxml(members, directory="word"):
    objects = (
        make_compound({"\1Ole10Native": build_ole_package(*member)}) for member in members.items()
    )
    parts = {
        f"{directory}/embeddings/oleObject{index}.bin": data for index, data in enumerate(objects)
    }
    return _create_7zip_builder("-tzip")(
        {"[Content_Types].xml": "<Types/>", f"{directory}/a.xml": "<a/>", **parts}
    )


def make_rtf(members):
    text = b"{\\rtf1\\ansi Hello."
    for member in members.items():
        data = struct.pack("<III8s8x", 0x501, 2, 8, b"Package") + build_ole_package(*member)
        digits = data.hex("\n", 39).encode()
        text += b"{\\object\\objemb{\\*\\objclass Package}{\\*\\objdata %b}}" % digits
    return text + b"}"


def make_attached_pdf(members, password=None):
    writer = pypdf.PdfWriter()
    output = io.BytesIO()
    writer.add_blank_page(100, 100)
    for name, data in members.items():
        files = writer.add_attachment(name, data).pdf_object["/EF"]
        files[pypdf.generic.NameObject("/F")] = writer._add_object(files["/F"].flate_encode())
    writer.compress_identical_objects()
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(output)
    return output.getvalue()


def make_onenote(members):
    start = "e716e3bd65261145a4c48d4d0b7a9eac"
    end = "22a7fb71790f0b4abb13899256426b24"
    output = bytes.fromhex("e4525c7b8cd8a74daeb15378d02996d3").ljust(1024, b"\0")
    for data in members.values():
        output += bytes.fromhex(start) + struct.pack("<Q12x", len(data)) + data + bytes.fromhex(end)
    return output


def _create_text_builder(prefix, encode, suffix=b""):
    return lambda members: b"".join(prefix + encode(data) + suffix for data in members.values())


def _create_tar_builder(compress):
    return lambda members: compress(make_tar(members))


ENCRYPTED_ARCHIVES = {
    "zip, AES": make_aes_zip,
    "zip, ZipCrypto": make_zipcrypto_zip,
    "7z, AES": partial(make_7z, password="infected"),
    "7z, hidden names": partial(make_7z, password="infected", options="-mhe"),
}
ARCHIVES = {
    "zip, stored": make_zip,
    **{
        f"zip, {method}": _create_7zip_builder(f"-tzip -mm={method}")
        for method in ("Deflate", "Deflate64", "BZip2", "LZMA", "PPMd", "xz")
    },
    "7z": make_7z,
    "7z, BCJ2": partial(make_7z, options="-mf=BCJ2"),
    "7z, ARM64": partial(make_7z, options="-mf=ARM64"),
    **ENCRYPTED_ARCHIVES,
    "RAR 4": make_rar,
    "RAR 5": make_rar5,
    "tar": make_tar,
    "tar, V7": _create_tool_builder("tar", "cd in; tar --format=v7 -cf ../out *"),
    **{f"tar.{codec}": partial(make_tar, codec=codec) for codec in ("gz", "bz2", "xz")},
    "tar.lzma": _create_tar_builder(partial(lzma.compress, format=lzma.FORMAT_ALONE)),
    "tar.zst": _create_tool_builder("tar zstd", "cd in; tar -c * | zstd > ../out"),
    "tar.Z": _create_tool_builder("tar compress", "cd in; tar -c * | compress > ../out"),
    "CAB": _create_tool_builder("gcab", "cd in; gcab -cz ../out *"),
    "WIM": _create_7zip_builder("-twim"),
    "ARJ": _create_tool_builder("arj", "cd in; arj a ../out.arj *; mv ../out.arj ../out"),
    "LZH": make_lzh,
    "cpio": _create_tool_builder("cpio", "cd in; ls | cpio -o -H newc > ../out"),
    "asar": make_asar,
    "PYZ": lambda members: make_pyz({name: (2, data) for name, data in members.items()}),
    "deb": make_deb,
    "RPM": make_rpm,
    "ISO": make_iso,
    "UDF": _create_tool_builder("genisoimage", "genisoimage -udf -no-pad -o out in"),
    "FAT": _create_tool_builder("mformat", _FAT_SCRIPT),
    "NTFS": _create_tool_builder(
        "mkntfs",
        "truncate -s 2M out; mkntfs -FQ out; cd in; for f in *; do ntfscp ../out $f $f; done",
    ),
    "ext": _create_tool_builder("mke2fs", "mke2fs -d in out 256k"),
    "SquashFS": _create_tool_builder("mksquashfs", "mksquashfs in out"),
    "disk, MBR": _create_disk_builder("raw"),
    "disk, GPT": _create_disk_builder("raw", "gpt"),
    "VHD": _create_disk_builder("vpc"),
    "VHD, fixed": _create_disk_builder("vpc -o subformat=fixed"),
    "VHDX": _create_disk_builder("vhdx -o block_size=1M"),
    "VMDK": _create_disk_builder("vmdk"),
    "QCOW": _create_disk_builder("qcow2 -c"),
    "VDI": _create_disk_builder("vdi"),
}
"""Formats whose members replace them in the results."""
STREAMS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zlib": zlib.compress,
    "Zstandard": lambda data: build_with_tool("zstd", "zstd in/a -o out", {"a": data}),
    "SZDD": lambda data: build_with_tool(
        "mscompress", "mscompress in/a; mv in/a_ out", {"a": data}
    ),
}
BUNDLES = {
    "Inno Setup": make_inno_setup,
    "PyInstaller": make_pyinstaller,
    ".NET bundle": make_dotnet_bundle,
    ".NET bundle, compressed": partial(make_dotnet_bundle, is_compressed=True),
    "AutoIt, EA05": partial(make_autoit, version="EA05"),
    "AutoIt, EA06": make_autoit,
}
"""Programs whose payload's files are their own members."""
CARRIERS = {
    **BUNDLES,
    "MSI": make_msi,
    **{
        f"NSIS, {compressor}": partial(make_nsis, compressor=compressor)
        for compressor in ("zlib", "/SOLID lzma")
    },
    "NSIS, bzip2": partial(make_nsis, compressor="bzip2"),
    "CHM": make_chm,
    "mail": make_mail,
    "mail, quoted-printable": partial(make_mail, encoding="quoted-printable"),
    "mail in a mail": lambda members: make_mail({"fwd.eml": _build_message(members)}),
    "mail, uuencoded": lambda members: b"From: a@example.com\nSubject: b\n\n" + encode_uu(members),
    "mail, yEnc": lambda members: b"From: a@example.com\nSubject: b\n\n" + encode_yenc(members),
    "mbox": make_mbox,
    "msg": make_msg,
    "winmail.dat": lambda members: make_mail({"winmail.dat": make_tnef(members)}),
    "doc": make_doc,
    "ppt": make_ppt,
    "docx": make_ooxml,
    "xlsx": partial(make_ooxml, directory="xl"),
    "RTF": make_rtf,
    "PDF": make_attached_pdf,
    "PDF, encrypted": partial(make_attached_pdf, password=""),
    "OneNote": make_onenote,
    "shortcut": _create_text_builder(
        bytes.fromhex("4c0000000114020000000000c000000000000046") + bytes(56), bytes
    ),
    "zip after an image": lambda members: (
        b"GIF89a" + make_random_bytes(0) + _create_7zip_builder("-tzip")(members)
    ),
    "page, base64": _create_text_builder(
        b'<a href="data:application/zip;base64,', base64.b64encode, b'">a</a>\n'
    ),
    "certificate, base64": _create_text_builder(
        b"-----BEGIN CERTIFICATE-----\n", base64.encodebytes, b"-----END CERTIFICATE-----\n"
    ),
    "script, hex": _create_text_builder(b'data = "', binascii.hexlify, b'"\n'),
    "script, bytes": _create_text_builder(
        b"$a = ", lambda data: b", ".join(b"0x%02X" % byte for byte in data), b"\n"
    ),
}
"""Formats that have a result of their own, and further ones only for programs and containers."""
