"""Fuzzes each parser with atheris. `make fuzz` runs it; pytest does not.

Usage: python tests/fuzz.py SECONDS [TARGET...]. Anything but a `MalsightError` is a finding.
"""

import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import builders as build
import numpy as np
import wrappers

# atheris leaks the result of each comparison that it instruments, and these compare large arrays.
UNINSTRUMENTED_MODULES = [
    "malsight.images.volume",
    "malsight.images.grid",
    "malsight.images.opcodes",
]

with atheris.instrument_imports(include=["malsight"], exclude=UNINSTRUMENTED_MODULES):
    import malsight
    import malsight.containers.extraction
    import malsight.containers.tar_reader
    import malsight.containers.text.search
    import malsight.containers.zip_reader
    import malsight.images.opcodes
    from malsight.analysis.similarity.index import load_index
    from malsight.datasets import load_label_set
    from malsight.images import create_renderer
    from malsight.parsers.sandbox import parse_sandbox_report
    from malsight.recipes import renderers
    from malsight.samples import Entry, Sample, SampleReader

STORED_DIRECTORY = Path(__file__).with_name("stored")
SCRATCH_DIRECTORY = Path("build", "fuzz", "scratch")
PROGRAM = build.make_pe(build.make_random_bytes(0, 300), b"cmd.exe")
RENDERERS = [
    create_renderer(settings)
    for settings in (
        renderers.AtlasSettings(),
        renderers.ByteplotSettings(16),
        renderers.VolumeSettings(4, 4, True),
        renderers.ChannelsSettings(24),
    )
]


def fuzz_headers(data):
    sample = Sample(data)
    assert sample.type == Sample(data + bytes(99)).type
    assert sum(
        region.stop - region.start for region in sample.metadata.layout.list_regions()
    ) == len(data)


def fuzz_rendering(data):
    for renderer in RENDERERS:
        image = renderer.render(Sample(data))
        assert np.array_equal(image, renderer.render(Sample(data + bytes(700))))
        assert all(span.stop <= len(data) for span in renderer.locate(Sample(data), image > 0))


def fuzz_containers(data):
    assert list(SampleReader(max_size=1 << 22).extract_samples(Entry("a", data=data)))


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


def create_loader_target(path, load_file):
    """Return a target and its seeds. Byte 0 selects the member that the rest replaces."""
    members = read_members(path)

    def run_loader(data):
        replacement = {members[data[0] % len(members)][0]: data[1:]} if data else {}
        load_file(
            build.create_file(
                SCRATCH_DIRECTORY / path.name, build.make_zip(dict(members) | replacement)
            )
        )

    return run_loader, [bytes([index]) + data for index, (_, data) in enumerate(members)]


def load_and_run_model(path):
    model = malsight.load(path)
    model.predict_probabilities(model.render([Sample(PROGRAM)]))
    model.embed(Sample(PROGRAM))


def load_and_query_index(path):
    index = load_index(path)
    json.dumps(index.find_neighbors(index.model.embed(Sample(PROGRAM)), 2))


MEMBERS = {"a": PROGRAM, "b.zip": build.make_zip({"c": b"x"})}
ARCHIVES = [
    wrappers.ARCHIVES[format_name](MEMBERS)
    for format_name in ("zip, stored", "7z", "RAR 5", "tar", "tar.gz", "tar.zst", "CAB")
]
CARRIERS = [
    build_carrier({"a": PROGRAM})
    for format_name, build_carrier in wrappers.CARRIERS.items()
    if not format_name.startswith(("NSIS", "CHM", "MSI"))
]
CALLS = {"processes": [{"calls": [{"category": "file", "repeated": 2}]}]}
TARGETS = {
    "layout": (fuzz_headers, [PROGRAM, build.make_docx(b"x"), build.make_pdf(b"x"), *ARCHIVES]),
    "rendering": (fuzz_rendering, [PROGRAM, build.LAUNCHERS[0].read_bytes(), b"text"]),
    "archives": (fuzz_containers, [*ARCHIVES, *(PROGRAM + archive for archive in ARCHIVES)]),
    "documents": (fuzz_containers, CARRIERS),
    "hexdump": (
        lambda data: SampleReader("hexdump").decode(data, ""),
        [build.make_hexdump(PROGRAM[:64])],
    ),
    "sandbox": (
        lambda data: parse_sandbox_report(io.BytesIO(data), ""),
        [json.dumps({"behavior": CALLS, "target": {"file": {"sha256": "a", "size": 1}}}).encode()],
    ),
    "labels": (
        lambda data: load_label_set(build.create_file(SCRATCH_DIRECTORY / "labels.csv", data)),
        [b'title\npath;label;date;part;input\n"a";benign;2021-01-02;val;file\nb;worm;2020;;\n'],
    ),
    "model": create_loader_target(
        STORED_DIRECTORY / "format-1-boosted.malsight", load_and_run_model
    ),
    "index": create_loader_target(STORED_DIRECTORY / "format-1.index", load_and_query_index),
}


def run_fuzzer(name, seconds):
    target, seeds = TARGETS[name]
    corpus = Path("build", "fuzz", name)
    for index, seed in enumerate(seeds):
        build.create_file(corpus / f"seed-{index}", seed)

    def run_target(data):
        with suppress(malsight.MalsightError):
            target(data)

    options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={corpus}-"]
    atheris.Setup(
        [sys.argv[0], str(corpus), "-verbosity=0", "-print_final_stats=1", *options], run_target
    )
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_fuzzer(sys.argv[2], sys.argv[1])
    commands = ([sys.executable, __file__, sys.argv[1], name] for name in sys.argv[2:] or TARGETS)
    sys.exit(max(subprocess.call(command) for command in commands))
