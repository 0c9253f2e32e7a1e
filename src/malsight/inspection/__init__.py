"""Facts about any file that need no model: its format, and its active content."""

from malsight.inspection.file_formats import identify_file_format
from malsight.inspection.flags import find_flags

__all__ = ["find_flags", "identify_file_format"]
