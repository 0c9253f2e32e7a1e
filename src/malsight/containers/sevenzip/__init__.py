"""7-Zip's engine, called directly through the shared library in the `pybit7z` wheels.

pybit7z's own binding extracts either one item, which takes quadratic time in a solid archive, or
all items into a dict by name, with no limit. 7-Zip's own interface streams each item, can be
aborted at any byte, reports why an item failed, and never accesses the file system.
"""
