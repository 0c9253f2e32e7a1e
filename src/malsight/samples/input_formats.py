"""The formats in which a file may encode its sample, which the `input` parameter names."""

from typing import Literal, get_args

from malsight.parsers.hexdump import decode_hexdump
from malsight.samples.sample import Sample

# Not a `type` alias: `get_args` and the service's schema read it at run time.
InputFormat = Literal["file", "byteplot", "picture", "hexdump", "ember"]
INPUT_FORMATS: tuple[InputFormat, ...] = get_args(InputFormat)


def decode_sample(input_format: InputFormat, data: bytes, path: str, max_size: int) -> Sample:
    """Decode the sample that a file encodes.

    Args:
        input_format: The format of the file.
        data: Its bytes.
        path: Its path.
        max_size: The maximum size of a decoded image, in bytes.

    Returns:
        The sample.

    Raises:
        SampleError: The file has another format, or decodes to more than `max_size`.
    """
    if input_format == "file" or not data:
        return Sample(data, path)
    if input_format == "ember":
        from malsight.samples.records import RecordSample

        return RecordSample(data, path)
    if input_format == "hexdump":
        return Sample(decode_hexdump(data), path)

    from malsight.parsers import image_files

    if input_format == "byteplot":
        decoded, shape = image_files.decode_byteplot(data, max_size)
        return Sample(decoded, path, shape=shape)
    image = image_files.decode_rgb_image(data, max_size)
    return Sample(data, path, image=image, shape=image.shape[1:])
