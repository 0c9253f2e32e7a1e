"""Counts of the keywords and parts that static analysis of a document checks first."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import override

from malsight.features.extractor import Evidence, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.samples import Sample

_PDF_NAMES = (
    "Page", "Encrypt", "ObjStm", "JS", "JavaScript", "AA", "OpenAction", "AcroForm", "JBIG2Decode",
    "RichMedia", "Launch", "EmbeddedFile", "XFA", "URI",
)  # fmt: skip
_PDF_KEYWORDS = ("obj", "endobj", "stream", "endstream", "xref", "trailer", "startxref")
# OOXML member names and compound file stream names are stored without compression.
_OOXML_PARTS = (
    "vbaProject.bin", "embeddings/", "activeX/", "macrosheets/", "externalLinks/", "media/",
)  # fmt: skip
_OLE2_STREAMS = (
    "_VBA_PROJECT", "Macros", "ObjectPool", "Ole10Native", "Equation Native", "EncryptedPackage",
)  # fmt: skip
_MACRO_KEYWORDS = (
    "autoopen", "auto_open", "document_open", "workbook_open", "createobject", "shell",
)  # fmt: skip
_ZIP_DIRECTORY_ENTRY = b"PK\1\2"
_OFFICE_MARKERS = (
    *(name.encode() for name in _OOXML_PARTS),
    *(name.encode("utf-16-le") for name in _OLE2_STREAMS),
    _ZIP_DIRECTORY_ENTRY,
)
_PDF_NAME = re.compile(rb"/([\w#]{2,40})")
_PDF_NAME_ESCAPE = re.compile(rb"#([0-9a-fA-F]{2})")
_PDF_KEYWORD_PATTERNS = [re.compile(rb"\b%b\b" % keyword.encode()) for keyword in _PDF_KEYWORDS]
_MAX_EVIDENCE_SPANS = 64


def _create_count_feature(prefix: str, text: str, description: str) -> Feature:
    name = re.sub(r"\W+", "_", text.lower()).strip("_")
    return Feature(f"{prefix}_{name}", Scale.COUNT, f"contains {description} {{}} {{time|times}}")


class DocumentStructureExtractor(FeatureExtractor):
    """Counts a PDF's names and keywords, and an Office file's macros, objects and parts."""

    name = "document_structure"
    version = 1
    file_types = frozenset({"pdf", "ole2", "ooxml"})
    features = (
        *(_create_count_feature("name", name, f"the PDF name /{name}") for name in _PDF_NAMES),
        Feature("escaped_names", Scale.COUNT, "has {} PDF {name|names} with an escape sequence"),
        *(
            _create_count_feature("keyword", keyword, f"the PDF keyword '{keyword}'")
            for keyword in _PDF_KEYWORDS
        ),
        *(_create_count_feature("part", name, f"the part name '{name}'") for name in _OOXML_PARTS),
        *(
            _create_count_feature("stream", name, f"the stream name '{name}'")
            for name in _OLE2_STREAMS
        ),
        Feature("zip_members", Scale.COUNT, "has {} zip {member|members}"),
        *(
            _create_count_feature("macro", keyword, f"the macro keyword '{keyword}'")
            for keyword in _MACRO_KEYWORDS
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pdf_data, office_data = _split_by_format(sample)
        raw_names = _PDF_NAME.findall(pdf_data)
        name_counts = Counter(map(_unescape_pdf_name, raw_names))
        lowercase_data = office_data.lower()
        return [
            *(name_counts[name] for name in _PDF_NAMES),
            sum(1 for name in raw_names if b"#" in name),
            *(len(pattern.findall(pdf_data)) for pattern in _PDF_KEYWORD_PATTERNS),
            *(office_data.count(marker) for marker in _OFFICE_MARKERS),
            *(lowercase_data.count(keyword.encode()) for keyword in _MACRO_KEYWORDS),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pdf_data, office_data = _split_by_format(sample)
        lowercase_data = office_data.lower()
        name_spans: dict[str, list[range]] = {name: [] for name in _PDF_NAMES}
        escaped_spans = []
        for match in _PDF_NAME.finditer(pdf_data):
            name = _unescape_pdf_name(match[1])
            if name in name_spans:
                name_spans[name].append(range(*match.span()))
            if b"#" in match[1]:
                escaped_spans.append(range(*match.span()))
        span_lists = [
            *name_spans.values(),
            escaped_spans,
            *(_find_spans(pattern.pattern, pdf_data) for pattern in _PDF_KEYWORD_PATTERNS),
            *(_find_spans(re.escape(marker), office_data) for marker in _OFFICE_MARKERS),
            *(_find_spans(keyword.encode(), lowercase_data) for keyword in _MACRO_KEYWORDS),
        ]
        return [Evidence(spans[:_MAX_EVIDENCE_SPANS]) for spans in span_lists]


def _split_by_format(sample: Sample) -> tuple[bytes, bytes]:
    """Return the sample's PDF bytes and its Office bytes. One of the two is empty."""
    data = bytes(sample.unpadded)
    return (data, b"") if sample.type == "pdf" else (b"", data)


def _unescape_pdf_name(raw_name: bytes) -> str:
    name = _PDF_NAME_ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()), raw_name)
    return name.decode("latin-1")


def _find_spans(pattern: bytes, data: bytes) -> list[range]:
    return [range(*match.span()) for match in re.finditer(pattern, data)]
