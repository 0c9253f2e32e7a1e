"""A harmless mail with everything that a triage sheet shows, all of it in hostile text."""

import struct
from email.message import EmailMessage

from builders import make_zip
from document_builders import split_chunks, wrap_lines
from wrappers import make_compound

SUBJECT = "<img src=x onerror=alert(1)> [bold]Invoice\x1b[2J\u202e"
SENDER = "Billing <billing@sender.example>"
MESSAGE_ID = "<1234@sender.example>"
BODY_URL = "https://pay.example/" + "long/" * 40 + "?a=1&b=2"
MACRO_SOURCE = 'Sub AutoOpen()\n    MsgBox "</script><b>http://macro.example/a"\x1b\nEnd Sub'
SHORTCUT_URL = "file://192.0.2.7/share/a.exe"


def build_macro_document(source=MACRO_SOURCE):
    module = b"compiled code\1"
    text = f'Attribute VB_Name = "Module1"\n{source}\n'.replace("\n", "\r\n")
    for chunk in split_chunks(text.encode(), 3000):
        tokens = wrap_lines(chunk, 8, b"", b"\0")
        module += struct.pack("<H", 0xB000 | len(tokens) - 1) + tokens
    streams = {"WordDocument": b"text", "Macros/VBA/dir": b"\1", "Macros/VBA/Module1": module}
    return make_compound(streams)


def build_hostile_mail(attachments=None):
    """Return a mail. By default it has a macro, a shortcut and a script, and no program."""
    if attachments is None:
        shortcut = f"[InternetShortcut]\r\nURL={SHORTCUT_URL}\r\n"
        attachments = {
            "report.doc": build_macro_document(),
            "files.zip": make_zip({"open.url": shortcut}),
            "Invoice.pdf.vbs": b'MsgBox "hello"',
        }
    message = EmailMessage()
    message["From"] = SENDER
    message["Subject"] = SUBJECT
    message["Message-ID"] = MESSAGE_ID
    message.set_content(f"Pay at {BODY_URL} today.", cte="quoted-printable")
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return bytes(message)
