"""Decodes the data of a PDF stream, and reports damage that pypdf would repair silently."""

import zlib
from typing import Any

import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from malsight.errors import SampleError, UnopenedError, build_oversize_error

_FLATE_FILTERS = ("/FlateDecode", "/Fl")
_IMAGE_FILTERS = ("/CCITTFaxDecode", "/CCF", "/DCTDecode", "/DCT", "/JBIG2Decode", "/JPXDecode")
_FILTER_ABBREVIATIONS = {
    "/AHx": "/ASCIIHexDecode",
    "/A85": "/ASCII85Decode",
    "/LZW": "/LZWDecode",
    "/RL": "/RunLengthDecode",
}
_MAX_FILTER_COUNT = 16
_FIRST_PNG_PREDICTOR = 10
_MODES_BY_PIXEL_SIZE = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def list_filters(dictionary: Any) -> list[tuple[str, Any]]:
    """List a stream's filters.

    Args:
        dictionary: The stream's dictionary.

    Returns:
        The name and the parameters of each filter, in the order of decoding.

    Raises:
        SampleError: There are too many filters.
    """
    names = _resolve_array(dictionary.get("/Filter"))
    if len(names) > _MAX_FILTER_COUNT:
        raise SampleError(f"more filters than the limit of {_MAX_FILTER_COUNT}")
    all_parameters = _resolve_array(dictionary.get("/DecodeParms", dictionary.get("/DP")))
    all_parameters += [None] * len(names)
    return [
        (str(name), parameters if isinstance(parameters, dict) else DictionaryObject())
        for name, parameters in zip(names, all_parameters, strict=False)
    ]


def _resolve_array(value: Any) -> list[Any]:
    """Return the resolved elements of an array, or of a single value that stands for one."""
    value = None if value is None else value.get_object()
    if pypdf.generic.is_null_or_none(value):
        return []
    return [item.get_object() for item in value] if isinstance(value, list) else [value]


def apply_filters(
    data: bytes, filters: list[tuple[str, Any]], max_size: int, is_attachment: bool
) -> bytes:
    """Decode a stream's data, up to any filter that only produces an image.

    Args:
        data: The encoded and decrypted data.
        filters: The result of `list_filters`.
        max_size: The limit on the output of each filter, in bytes.
        is_attachment: Whether the data must decode completely.

    Returns:
        The decoded data.

    Raises:
        OversizeError: The output exceeds `max_size`.
        SampleError: The data is damaged, or an attachment has an image filter.
    """
    for name, parameters in filters:
        if name in _IMAGE_FILTERS and is_attachment:
            raise UnopenedError(f"an attachment with the filter {name} is not opened")
        if name in _IMAGE_FILTERS or not data:
            break
        if name in _FLATE_FILTERS:
            data = _inflate(data, max_size, is_attachment)
            data = _reverse_predictor(data, parameters, max_size)
        elif name != "/Crypt":
            data = _decode_with_pypdf(data, name, parameters, max_size)
    return data


def _inflate(data: bytes, max_size: int, requires_checksum: bool) -> bytes:
    """Some writers omit the final block or the checksum, and viewers accept that in content."""
    decompressor = zlib.decompressobj()
    try:
        output = decompressor.decompress(data, max_size + 1)
    except zlib.error as error:
        raise SampleError("damaged: ", error) from error
    if len(output) > max_size:
        raise build_oversize_error(max_size)
    if requires_checksum and not decompressor.eof:
        raise SampleError("truncated: its Flate data ends before the checksum")
    return output


def _reverse_predictor(data: bytes, parameters: Any, max_size: int) -> bytes:
    """Pillow reverses PNG predictors in C. pypdf, which is far slower, handles the other cases."""
    predictor = _get_integer(parameters, "/Predictor", 1)
    if predictor == 1 or not data:
        return data
    pixel_bits = _get_integer(parameters, "/Colors", 1)
    pixel_bits *= _get_integer(parameters, "/BitsPerComponent", 8)
    pixel_size = max(1, -(-pixel_bits // 8))
    row_size = -(-_get_integer(parameters, "/Columns", 1) * pixel_bits // 8)
    mode = _MODES_BY_PIXEL_SIZE.get(pixel_size)
    stored = zlib.compress(data, 0)
    is_rectangular = row_size > 0 and len(data) % (row_size + 1) == 0 and row_size % pixel_size == 0
    if predictor < _FIRST_PNG_PREDICTOR or mode is None or not is_rectangular:
        return _decode_with_pypdf(stored, "/FlateDecode", parameters, max_size)
    from PIL import Image

    size = (row_size // pixel_size, len(data) // (row_size + 1))
    return Image.frombytes(mode, size, stored, "zip", mode).tobytes()


def _get_integer(parameters: Any, key: str, default: int) -> int:
    return int(parameters[key]) if key in parameters else default


def _decode_with_pypdf(data: bytes, name: str, parameters: Any, max_size: int) -> bytes:
    stream = StreamObject()
    stream[NameObject("/Filter")] = NameObject(_FILTER_ABBREVIATIONS.get(name, name))
    stream[NameObject("/DecodeParms")] = parameters
    stream.set_data(data)
    codecs = ("ascii85", "brotli", "lzw", "run_length", "zlib")
    limits: dict[str, Any] = {f"{codec}_maximum_output_length": max_size for codec in codecs}
    limits["stream_decoding_work_maximum_length"] = len(data) + max_size
    try:
        with pypdf.apply_configuration(**limits):
            return pypdf.filters.decode_stream_data(stream)
    except pypdf.errors.LimitReachedError as error:
        raise build_oversize_error(max_size) from error
    except (NotImplementedError, pypdf.errors.DependencyError) as error:
        raise UnopenedError(f"a stream with the filter {name} is not opened") from error
