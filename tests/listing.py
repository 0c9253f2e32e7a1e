"""Lists the samples that the reader extracts from bytes, for the tests of containers."""

from programs import make_program, make_stable_random_bytes

from malsight.containers.budget import ExtractionBudget
from malsight.containers.container import ExtractionContext
from malsight.containers.members import extract_members
from malsight.containers.registry import detect_container
from malsight.containers.source import MemorySource
from malsight.errors import UnopenedError, format_error
from malsight.samples import Entry, Sample, SampleReader


def _make_distinct_program(seed):
    return make_program(
        make_stable_random_bytes(900, seed), b"data" * 150 + make_stable_random_bytes(420, seed * 2)
    )


HOST_PROGRAM = _make_distinct_program("g")
PAYLOAD = _make_distinct_program("x")
OTHER_PAYLOAD = _make_distinct_program("y")
PROGRAMS_BY_NAME = {"g.exe": HOST_PROGRAM, "x.exe": PAYLOAD}


def list_samples(data, **options):
    """Return each sample's bytes, or the message of its error, by path."""
    listing = {}
    for path, sample, _ in SampleReader(**options).extract_samples(Entry("a", data=data)):
        if isinstance(sample, Sample):
            assert path not in listing
            listing[path] = bytes(sample.data)
        else:
            category = "unopened" if isinstance(sample, UnopenedError) else "error"
            key = f"{path} again" if path in listing else path
            listing[key] = f"{category}: {format_error(sample)}"
    return listing


def list_members(data):
    """Return the content or the error of each direct member, by name."""
    source = MemorySource(data)
    context = ExtractionContext("a", ExtractionBudget(1 << 26), [])
    members = extract_members(source, detect_container(source), None, context)
    return {member.name: member.content for member in members if not member.is_incidental}


def get_errors(listing):
    """Return the error messages in a listing."""
    return [value for value in listing.values() if isinstance(value, str)]


def flip_bit(data, offset, bit=0):
    """Return `data` with one bit of the byte at `offset` inverted."""
    modified = bytearray(data)
    modified[offset] ^= 1 << bit
    return bytes(modified)
