"""The `[renderer]` table. Model files store it, so a field is never removed or redefined."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from malsight.recipes.settings import Count, SettingsTable, Side

# msgspec reads these aliases at run time.
Resample = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Width = Annotated[int, Meta(ge=1, le=16384)]


class _VersionedSettings(SettingsTable, frozen=True, kw_only=True):
    version: Count = 1
    disarmed: bool = False
    """Whether a PE's Machine and Subsystem are hidden. Training sets it for disarmed data."""

    @property
    def hides_overlay(self) -> bool:
        """Whether the renderer is given a PE only up to the end of its last section."""
        return False


class _RawBytesSettings(_VersionedSettings, frozen=True, kw_only=True):
    overlay: bool | UnsetType = UNSET
    """Whether a PE's overlay is drawn. Unset means true, and is in no model id or store key."""

    @property
    def hides_overlay(self) -> bool:
        return self.overlay is False


class ByteplotSettings(_RawBytesSettings, frozen=True, tag_field="kind", tag="byteplot"):
    """A grayscale image of the bytes, row by row."""

    size: Side = 224
    resample: Resample = "bicubic"
    # The table of Nataraj et al.: a file under each number of KiB gets that width.
    widths: tuple[tuple[Count, Width], ...] = (
        (10, 32), (30, 64), (60, 128), (100, 256), (200, 384), (500, 512), (1000, 768),
    )  # fmt: skip
    widest: Width = 1024


class PairsSettings(_RawBytesSettings, frozen=True, tag_field="kind", tag="pairs"):
    """The frequency of each pair of adjacent bytes."""

    size: Literal[16, 32, 64, 128, 256] = 256
    overlay: bool = False


class PrerenderedImageSettings(_VersionedSettings, frozen=True, tag_field="kind", tag="picture"):
    """A prerendered image."""

    size: Side = 224
    resample: Resample = "bicubic"


class VolumeSettings(_RawBytesSettings, frozen=True, tag_field="kind", tag="volume"):
    """A cube of the bytes, slice by slice."""

    depth: Annotated[int, Meta(ge=1, le=256)] = 32
    size: Annotated[int, Meta(ge=4, le=256)] = 64
    colour: bool = False


class ChannelsSettings(_RawBytesSettings, frozen=True, tag_field="kind", tag="channels"):
    """Bytes in red, opcode pairs in green and API calls in blue."""

    size: Annotated[int, Meta(ge=8, le=512)] = 224
    opcodes: Annotated[tuple[str, ...], Meta(max_length=16)] = ()
    """The mnemonics that are drawn. Default: the most frequent in the training data."""
    reports: bool | None = None
    """Whether sandbox reports are drawn. Default: whether the training data has any."""


class AtlasSettings(_VersionedSettings, frozen=True, kw_only=True, tag_field="kind", tag="atlas"):
    """An image in which each pixel is a named feature."""

    omit: tuple[str, ...] = ()
    """Tiles that stay black."""
    tiles: tuple[str, ...] | None = None
    """The tiles that are drawn. Default: those that suit the training rows."""
    version: Count = 3


class FeaturesSettings(_VersionedSettings, frozen=True, tag_field="kind", tag="features"):
    """Named features as `float32` values."""

    extractors: Annotated[tuple[str, ...], Meta(min_length=1)] = (
        "header:1", "sections:1", "imports:1", "layout:1", "all_imports:1", "texture:1",
        "resources:1", "dotnet:1", "strings:1", "generic:1", "bytes:1",
    )  # fmt: skip
    """Each extractor's `name:version`, in the order of their values."""


class FunctionSettings(_RawBytesSettings, frozen=True, tag_field="kind", tag="function"):
    """A user-defined renderer. It can be evaluated, but no model file may name one."""

    name: Annotated[str, Meta(pattern=r"^[\w.]+:\w+$")] = "package.module:function"
    checksum: str = ""
    """The checksum of the function's source file. Training sets it."""


RendererSettings = (
    AtlasSettings
    | FeaturesSettings
    | ByteplotSettings
    | PrerenderedImageSettings
    | PairsSettings
    | VolumeSettings
    | ChannelsSettings
    | FunctionSettings
)


def get_atlas_version(settings: RendererSettings) -> int:
    """Check for an atlas that data sets render while loading, and the built-in programs have.

    Args:
        settings: A `[renderer]` table.

    Returns:
        Its version, or 0 for version 1 and for any other renderer.
    """
    is_preloaded = isinstance(settings, AtlasSettings) and settings.version > 1
    return settings.version if is_preloaded else 0


def uses_sandbox_reports(settings: RendererSettings) -> bool:
    """Check whether a renderer uses sandbox reports.

    Args:
        settings: A `[renderer]` table.

    Returns:
        Whether it draws the report of a sample that has one.
    """
    return isinstance(settings, ChannelsSettings) and settings.reports is not False


def get_prerendered_image_settings(settings: RendererSettings) -> PrerenderedImageSettings | None:
    """Return the settings that replace a renderer's when the input is prerendered images.

    Args:
        settings: A `[renderer]` table.

    Returns:
        Settings with the same size and resampling, or None if the renderer needs bytes.
    """
    if isinstance(settings, ByteplotSettings | PrerenderedImageSettings):
        return PrerenderedImageSettings(settings.size, settings.resample)
    return None
