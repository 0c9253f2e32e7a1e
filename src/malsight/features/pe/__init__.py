"""Feature extractors for Windows PE files.

None of them reads past the last section, so appended bytes cannot change a value.
"""
