"""The words of a mail are tried as passwords on its attachments."""

import random
from email.message import EmailMessage

import pytest
from builders import create_file, make_zip
from listing import PAYLOAD, get_errors, list_samples
from wrappers import make_7z, make_compound, make_mail, make_zipcrypto_zip

from malsight.containers import mail_passwords
from malsight.containers.mail import MESSAGE
from malsight.containers.mail_passwords import list_mail_passwords
from malsight.containers.passwords import MAX_MAIL_PASSWORDS

FILLER = " ".join(f"word{index}" for index in range(300))


def build_mail(attachment, text, subject="Invoice", **options):
    mail = EmailMessage()
    mail["From"] = "a@example.com"
    mail["Subject"] = subject
    mail.set_content(text, **options)
    mail.add_attachment(attachment, "application", "zip", filename="a.zip")
    return mail


@pytest.fixture(scope="module")
def archive():
    return make_zipcrypto_zip({"x.exe": PAYLOAD}, "Xy7.q")


@pytest.mark.parametrize(
    "options",
    [
        {"text": f"{FILLER} The password is Xy7.q. {FILLER}"},
        {"text": 'Open it with "Xy7.q", please.', "cte": "base64"},
        {"text": "Pass:Xy7.q", "cte": "quoted-printable"},
        {"text": FILLER, "subject": "Rechnung für Sie (Kennwort Xy7.q)"},
        {"text": "パスワードはXy7.qです", "charset": "iso-2022-jp"},
        {"text": f"{FILLER} Пароль от архива Xy7.q", "charset": "koi8-r"},
        {
            "text": f"<style>{FILLER}</style><td>Use</td><td><b>Xy</b>7&#46;q</td>",
            "subtype": "html",
        },
    ],
    ids=["long", "quoted", "label", "subject", "Japanese", "Russian", "HTML"],
)
def test_password_in_the_mail_opens_its_attachment(archive, options):
    results = list_samples(build_mail(archive, **options).as_bytes())
    assert results["a!a.zip!x.exe"] == PAYLOAD


@pytest.mark.parametrize("options", ["", "-mhe"])
def test_password_opens_a_nested_7z(options):
    inner = make_7z({"x.exe": PAYLOAD}, "4711", options)
    mail = make_mail({"a.zip": make_zip({"b.7z": inner})}, text="Password: 4711")
    assert list_samples(mail)["a!a.zip!b.7z!x.exe"] == PAYLOAD


def test_subject_of_a_forwarded_mail_is_used(archive):
    mail = make_mail({"fwd.eml": build_mail(archive, "Hello", subject="Xy7.q")})
    assert PAYLOAD in list_samples(mail).values()


def test_password_in_an_outlook_message_opens_its_attachment(archive):
    streams = {
        "__substg1.0_1000001F": "Password: Xy7.q".encode("utf-16-le"),
        "__attach_version1.0_#00000000/__substg1.0_37010102": archive,
    }
    assert PAYLOAD in list_samples(make_compound(streams)).values()


def test_member_path_is_opened_with_the_password(archive, cli, tmp_path):
    path = create_file(tmp_path / "a.eml", build_mail(archive, "Password: Xy7.q").as_bytes())
    assert cli("scan", f"{path}!a.zip!x.exe").code in (0, 1)


def test_password_of_one_mail_is_not_tried_on_another(archive):
    mails = {
        "1.eml": build_mail(archive, "Password: Xy7.q").as_bytes(),
        "2.eml": build_mail(archive, "Hello").as_bytes(),
    }
    (reason,) = get_errors(list_samples(make_zip(mails)))
    assert "password" in reason


@pytest.mark.parametrize("build", [make_zip, make_7z, make_zipcrypto_zip])
def test_mail_is_not_read_again_unless_a_password_is_missing(build, monkeypatch):
    calls = []
    monkeypatch.setattr(mail_passwords, "list_mail_passwords", lambda *args: calls.append(args))
    assert PAYLOAD in list_samples(make_mail({"a": build({"x.exe": PAYLOAD})})).values()
    assert calls == []


@pytest.mark.parametrize("seed", range(20))
def test_any_text_gives_a_bounded_list(seed):
    rng = random.Random(seed)
    tokens = [
        "<",
        ">",
        "<!--",
        "<style",
        "&#",
        " ",
        "pass",
        ":",
        "=?utf-8?b?",
        "?=",
        "é",
        "1",
        "\0",
    ]
    text = "".join(rng.choices(tokens, k=3000)).encode()
    charset = rng.choice([b"utf-8", b"utf-16", b"unknown", b"hex", b"idna", b""])
    header = b"Subject: %b\nContent-Type: text/html; charset=%b\n\n" % (text[:200], charset)
    passwords = list_mail_passwords(header + text, MESSAGE)
    assert len(passwords) <= MAX_MAIL_PASSWORDS
    assert all(password.isprintable() for password in passwords)
