"""Decrypts Office documents (MS-OFFCRYPTO) with msoffcrypto-tool."""

import io
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import msoffcrypto
from msoffcrypto.exceptions import InvalidKeyError
from msoffcrypto.format import doc97, ppt97, xls97

from malsight.errors import SampleError

# Excel and PowerPoint try these without asking, so such a file opens as if it were not encrypted.
_EXCEL_PASSWORD = "VelvetSweatshop"
_POWERPOINT_PASSWORD = "/01Hannes Ruescher/01"
_MAX_SPIN_COUNT = 10_000_000  # MS-OFFCRYPTO 2.3.4.10

# These modules assemble their output in a temporary file. A decrypted document, which may be
# confidential or malicious, must not reach the disk.
for _module in (doc97, ppt97, xls97):
    _module.tempfile = SimpleNamespace(TemporaryFile=io.BytesIO)


def decrypt_document(data: bytes, passwords: Sequence[str]) -> bytes | SampleError | None:
    """Decrypt a document, in memory.

    Args:
        data: A compound file whose streams are all readable.
        passwords: The passwords to try, after Office's default one.

    Returns:
        The decrypted document; an error if a password is right and the content is damaged; or
        None if no password is right, or if the encryption method is not supported.
    """
    try:
        document = msoffcrypto.OfficeFile(io.BytesIO(data))
        default_password = _POWERPOINT_PASSWORD if document.format == "ppt97" else _EXCEL_PASSWORD
        candidates = filter(None, dict.fromkeys([default_password, *passwords]))
        if not any(_load_key(document, password) for password in candidates):
            return None
    except MemoryError:
        raise
    except Exception:  # msoffcrypto fails in many ways on a method that it does not support
        return None
    return _decrypt_content(document)


def _load_key(document: Any, password: str) -> bool:
    options = {}
    if document.format == "ooxml":
        if document.info.get("spinValue", 0) > _MAX_SPIN_COUNT:
            return False
        options["verify_password"] = True
    try:
        document.load_key(password=password, **options)
    except InvalidKeyError, IndexError, UnicodeError:  # XOR obfuscation limits the password
        return False
    # For Word's XOR obfuscation, msoffcrypto neither loads a key nor raises an error.
    return document.format == "ooxml" or document.key is not None


def _decrypt_content(document: Any) -> bytes | SampleError:
    output = io.BytesIO()
    try:
        document.decrypt(output)
    except MemoryError:
        raise
    except InvalidKeyError:
        return SampleError("damaged: its password is right, but it does not decrypt to a document")
    except Exception as error:  # msoffcrypto fails in many ways on damaged content
        return SampleError("damaged: its password is right, but decryption failed: ", error)
    return output.getvalue()
