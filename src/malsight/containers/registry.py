"""Every format that holds other files. A file has the first format that recognizes it."""

from malsight.containers import (
    archives,
    asar,
    autoit,
    cms,
    disks,
    dotnet_bundle,
    inno,
    mail,
    nsis,
    office,
    pdf,
    pyinstaller,
    rar,
    rtf,
    streams,
    tars,
    yenc,
    zips,
)
from malsight.containers.container import ContainerFormat
from malsight.containers.source import HEAD_SIZE, Source
from malsight.containers.stored_files import PayloadFormat
from malsight.containers.unopened import UNOPENED

CONTAINER_FORMATS: tuple[ContainerFormat, ...] = (
    # Formats with magic bytes at the end or far in come first: they start like their content.
    disks.VHD,
    disks.DMG,
    tars.TAR,
    zips.OFFICE,
    zips.ZIP,
    archives.SEVEN_ZIP,
    rar.RAR,
    archives.CABINET,
    nsis.NSIS,
    archives.WIM,
    archives.CHM,
    archives.SZDD,
    archives.ARJ,
    archives.LZH,
    archives.CPIO,
    archives.STATIC_LIBRARY,
    archives.AR,
    archives.RPM,
    archives.XAR,
    asar.ASAR,
    pyinstaller.PYZ,
    office.COMPOUND,
    rtf.RTF,
    office.ACTIVE_MIME,
    office.ONENOTE,
    streams.GZIP,
    streams.BZIP2,
    streams.XZ,
    streams.ZISOFS,
    streams.ZSTANDARD,
    streams.LZMA,
    streams.COMPRESS,
    cms.SIGNED_DATA,
    cms.ENVELOPED_DATA,
    mail.TNEF,
    streams.ZLIB,
    disks.VHDX,
    disks.VMDK,
    disks.QCOW,
    disks.VDI,
    disks.UDF,
    disks.ISO,
    disks.GPT,
    disks.NTFS,
    *UNOPENED,
    disks.FAT,
    disks.MBR,
    disks.HFS,
    disks.APFS,
    disks.EXT,
    disks.SQUASHFS,
    mail.MAILBOX,
    mail.MESSAGE,
    pdf.PDF,
)
PAYLOAD_FORMATS: tuple[PayloadFormat, ...] = (
    autoit.AUTOIT,
    dotnet_bundle.DOTNET_BUNDLE,
    inno.INNO_SETUP,
    pyinstaller.CARCHIVE,
    yenc.YENC,
)


def detect_container(source: Source) -> ContainerFormat | None:
    """Detect a file's container format.

    Args:
        source: A file that is not a PE.

    Returns:
        The format, or None if the file is not a container.
    """
    with source.suspend_coverage():
        head = source.read(0, HEAD_SIZE)
        for container in CONTAINER_FORMATS:
            if container.detect(head, source):
                return container
    return None
