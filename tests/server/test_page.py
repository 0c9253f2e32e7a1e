"""The service's page, in a browser."""

import csv
import gzip
import hashlib
import io
import json

import pytest
from browser_actions import (
    assert_tab_order_is_complete,
    choose_option,
    has_focus,
    list_unreadable_cells,
    read_download,
    tab_to,
    type_text,
)
from builders import LAUNCHERS, create_file, make_aes_zip, make_byteplot, make_zip
from playwright.sync_api import expect
from services import run_service, run_tls_proxy
from triage_files import SUBJECT, build_hostile_mail

PROGRAM, OTHER_PROGRAM, DENIED_PROGRAM = (path.read_bytes() for path in LAUNCHERS[:3])
# An installer that is recognized, and is not opened because its loader table is missing.
INNO_SETUP_HEADER = (
    b"Inno Setup Setup Data (5.5.7) (u)".ljust(64, b"\0") + b"\xf1\xe2\xd3\xc4\1\2\0\0\1"
)
TOKEN = "s3cret Token/1"
in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

expect.set_options(timeout=30_000)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def deny_option(tmp_path_factory):
    deny_list = create_file(
        tmp_path_factory.mktemp("lists") / "deny", compute_sha256(DENIED_PROGRAM)
    )
    return f"--deny={deny_list}"


@pytest.fixture(scope="module")
def url(deny_option):
    with run_service("--max-upload=1M", "--jobs=1", deny_option) as client:
        yield str(client.base_url)


@pytest.fixture(scope="module")
def token_url():
    with run_service(f"--token={TOKEN}", "--jobs=1") as client:
        yield str(client.base_url)


def choose_files(page, directory, files):
    page.set_input_files(
        "#files", [create_file(directory / name, data) for name, data in files.items()]
    )


def submit_password(page, password):
    """Type a password, press Enter, and wait until the retries have finished."""
    type_text(page, "#password", password)
    with page.expect_response("**/v1/results*"):
        page.keyboard.press("Enter")
    expect(page.locator("#state.busy")).to_have_count(0)


def click_name(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def export_csv(page):
    return read_download(page, page.get_by_role("button", name="Export CSV").click)


def read_displayed_bytes(page):
    """Return the offset and the bytes of the current selection."""
    *_, location, hex_dump = page.inner_text("#pointer").partition("\nPinned")[0].splitlines()
    return int(location.split()[0], 16), bytes.fromhex(hex_dump.partition("  ")[0])


@in_both_browsers
@pytest.mark.parametrize("encoding", ["plain", "zip", "gzip", "byteplot"])
def test_displayed_bytes_are_those_of_the_sample(page, url, tmp_path, encoding):
    encoders = {
        "plain": bytes,
        "zip": lambda data: make_zip({"a": data}),
        "gzip": gzip.compress,
        "byteplot": make_byteplot,
    }
    page.goto(url)
    choose_option(page, "#input", "byteplot" if encoding == "byteplot" else "file")
    choose_files(page, tmp_path, {"sample": encoders[encoding](PROGRAM)})
    expect(page.locator("#verdict")).to_contain_text("undetected, score")
    expect(page.locator("#tiles")).to_be_visible()
    for row in page.locator("#ranges tr[tabindex]").all()[:4]:
        row.click()
        offset_text, length_text, *_ = row.locator("td").all_inner_texts()
        offset = int(offset_text, 16)
        expected_bytes = PROGRAM[offset : offset + min(int(length_text), 16)]
        assert read_displayed_bytes(page) == (offset, expected_bytes)
    page.keyboard.press("Escape")
    page.press("#plot", "Shift+ArrowDown")
    assert read_displayed_bytes(page) == (4096, PROGRAM[4096:4112])


@in_both_browsers
def test_each_member_has_a_row_and_details(page, url, tmp_path):
    page.goto(url)
    members = {
        "<b>a.exe": PROGRAM,
        "b.exe": OTHER_PROGRAM,
        "c.exe": DENIED_PROGRAM,
        "notes": b"plain text",
    }
    choose_files(page, tmp_path, {"three.zip": make_zip(members)})
    expect(page.locator("#name")).to_have_text("three.zip!c.exe")
    verdicts = page.locator("td.verdict").all_inner_texts()
    assert verdicts == ["malicious", "malicious", "undetected", "undetected", "unsupported"]
    for name, data in members.items():
        page.get_by_role("button", name=name).press("Enter")
        expect(page.locator("#name")).to_have_text(f"three.zip!{name}")
        expect(page.locator("#identity")).to_contain_text(hashlib.sha1(data).hexdigest())
        expect(page.locator("#name")).to_be_in_viewport()


def test_an_appended_malicious_program_is_the_one_explained(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"both": PROGRAM + DENIED_PROGRAM})
    expect(page.locator("#verdict")).to_contain_text("malicious")
    assert page.locator("td.verdict").first.inner_text() == "malicious"
    assert page.inner_text("#name") == f"both!0x{len(PROGRAM):X}"


@pytest.mark.parametrize(
    ("data", "expected_name"),
    [
        (PROGRAM + INNO_SETUP_HEADER + bytes(range(256)), "setup"),
        (make_zip({"locked.zip": make_aes_zip({"a": b"x"}, "x"), "b": PROGRAM}), "setup!b"),
    ],
    ids=["inno-setup", "locked-member"],
)
def test_a_file_opens_its_worst_result_that_has_a_score(page, url, tmp_path, data, expected_name):
    page.goto(url)
    choose_files(page, tmp_path, {"setup": data})
    expect(page.locator("#verdict")).to_contain_text("undetected, score")
    expect(page.locator("#name")).to_have_text(expected_name)
    expect(page.locator("#identity")).to_be_visible()
    expect(page.locator("#note")).to_contain_text(page.locator("td.reason").first.inner_text())


def test_features_pixels_and_ranges_highlight_each_other_and_a_click_pins(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"a": PROGRAM})
    expect(page.locator("#tiles")).to_contain_text("imports")
    first_row, second_row, *_ = page.locator(".features tr[tabindex]").all()
    feature_text = first_row.locator("td").nth(1).inner_text()
    first_row.hover()
    pixel = page.locator(".tile i.highlighted").first.element_handle()
    second_row.hover()
    pixel.hover()
    assert "highlighted" in first_row.get_attribute("class")
    assert page.inner_text("#pointer").startswith(feature_text)
    first_row.click()
    second_row.hover()
    assert page.inner_text("#pointer").startswith(feature_text)
    page.keyboard.press("Escape")
    page.locator("#ranges tr[tabindex]").first.hover()
    assert page.locator(".tile i.highlighted").count() > 0
    assert "Pinned" not in page.inner_text("#pointer")


def test_a_whole_job_needs_only_the_keyboard(page, token_url, tmp_path):
    members = {"first.exe": PROGRAM, "second.exe": OTHER_PROGRAM}
    archive = create_file(tmp_path / "locked.zip", make_aes_zip(members, "pass wörd"))
    page.goto(token_url)
    with page.expect_file_chooser() as chooser:
        tab_to(page, page.locator("#files"))
        page.keyboard.press("Space")
    chooser.value.set_files(archive)

    expect(page.locator("#token")).to_be_focused()
    page.keyboard.type(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("password")
    tab_to(page, page.locator("#password"), "Shift+Tab")
    page.keyboard.type("pass wörd")
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("undetected")

    tab_to(page, page.get_by_role("button", name="second.exe", exact=True))
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_be_focused()
    expect(page.locator("#name")).to_have_text("locked.zip!second.exe")
    feature_row = page.locator(".features tr[tabindex]").first
    tab_to(page, feature_row)
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("button", name="Export as JSON"))
    expect(page.locator("#pointer")).to_contain_text(feature_row.locator("td").nth(1).inner_text())
    expect(page.locator("#pointer")).to_contain_text("Pinned")

    explanation = json.loads(read_download(page, lambda: page.keyboard.press("Enter")))
    assert explanation["sha256"] == compute_sha256(OTHER_PROGRAM)
    assert explanation["root_path"] == "locked.zip"
    tab_to(page, page.get_by_role("button", name="Export CSV"), "Shift+Tab")
    rows = csv.DictReader(io.StringIO(read_download(page, lambda: page.keyboard.press("Space"))))
    assert {row["path"] for row in rows} == {"locked.zip!first.exe", "locked.zip!second.exe"}


def test_tab_visits_every_control_in_both_directions(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"a.zip": make_zip({"a.exe": PROGRAM, "notes": "text"})})
    expect(page.locator("#tiles")).to_be_visible()
    assert_tab_order_is_complete(page)


def test_text_can_be_copied_from_the_details_and_pasted_as_a_password(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"a": PROGRAM})
    page.locator("#identity td", has_text=compute_sha256(PROGRAM)).dblclick(
        position={"x": 20, "y": 12}
    )
    page.locator("#name").press("Control+c")
    page.click("#password")
    page.keyboard.press("Control+v")
    page.keyboard.press("Home")
    page.keyboard.press("Delete")
    assert page.input_value("#password").strip() == compute_sha256(PROGRAM)[1:]


def test_a_second_password_keeps_the_result_of_the_first(page, url, tmp_path):
    page.goto(url)
    archives = {
        "one.zip": make_aes_zip({"a.exe": DENIED_PROGRAM, "notes": "text"}, "first"),
        "two.zip": make_aes_zip({"b.exe": PROGRAM}, "second"),
    }
    choose_files(page, tmp_path, archives)
    expect(page.locator("#state")).to_have_text("2 files: 2 error.")
    submit_password(page, "first")
    expect(page.locator("#state")).to_have_text("2 files: 1 malicious, 1 error.")
    submit_password(page, "second")
    expect(page.locator("#state")).to_have_text("2 files: 1 malicious, 1 undetected.")
    click_name(page, "a.exe")
    expect(page.locator("#identity")).to_contain_text(compute_sha256(DENIED_PROGRAM))


def test_two_passwords_in_one_archive_add_up(page, url, tmp_path):
    page.goto(url)
    members = {
        "one.zip": make_aes_zip({"a.exe": OTHER_PROGRAM}, "first"),
        "two.zip": make_aes_zip({"b.exe": PROGRAM}, "second"),
    }
    choose_files(page, tmp_path, {"outer.zip": make_zip(members)})
    expect(page.locator("#state")).to_have_text("1 file: 1 error.")
    submit_password(page, "first")
    expect(page.locator("#state")).to_have_text("1 file: 1 error.")
    submit_password(page, "second")
    expect(page.locator("#state")).to_have_text("1 file: 1 undetected.")
    assert page.locator("td.verdict").all_inner_texts() == ["undetected"] * 3
    for name, data in (("one.zip!a.exe", OTHER_PROGRAM), ("two.zip!b.exe", PROGRAM)):
        click_name(page, name)
        expect(page.locator("#identity")).to_contain_text(compute_sha256(data))


def test_a_retry_after_the_service_stopped_keeps_the_results(page, deny_option, tmp_path):
    archive = make_zip({"a.exe": DENIED_PROGRAM, "notes": "text"})
    with run_service("--jobs=1", deny_option) as client:
        page.goto(str(client.base_url))
        choose_files(page, tmp_path, {"a.zip": archive})
        expect(page.locator("#identity")).to_be_visible()
    page.click("#retry")
    expect(page.locator("#state.error")).to_contain_text("cannot be reached. 1 file: 1 malicious.")
    verdicts = page.locator("td.verdict").all_inner_texts()
    assert verdicts == ["malicious", "malicious", "unsupported"]


def test_a_retry_with_another_input_format_replaces_only_what_it_can_read(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"a.png": make_byteplot(PROGRAM), "notes": "text"})
    expect(page.locator("#state")).to_have_text("2 files: 2 unsupported.")
    choose_option(page, "#input", "byteplot")
    page.click("#retry")
    expect(page.locator("#state")).to_have_text("2 files: 1 undetected, 1 unsupported.")


def test_different_files_with_one_name_get_two_results(page, token_url, tmp_path):
    page.goto(token_url)
    for index, data in enumerate((PROGRAM, OTHER_PROGRAM)):
        choose_files(page, tmp_path / str(index), {"setup.exe": data})
        expect(page.locator("#state.error")).to_contain_text(f"{index + 1} error")
    type_text(page, "#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("2 files: 2 undetected.")
    expected_hashes = {compute_sha256(data)[:12] for data in (PROGRAM, OTHER_PROGRAM)}
    assert set(page.locator("td.sha256").all_inner_texts()) == expected_hashes

    choose_files(page, tmp_path / "again", {"setup.exe": PROGRAM})
    expect(page.locator("#identity")).to_be_visible()
    expect(page.locator("#state")).to_have_text("2 files: 2 undetected.")


def test_searching_for_the_hash_of_an_archive_finds_its_members(page, url, tmp_path):
    inner_archive = make_zip({"b.exe": OTHER_PROGRAM})
    archive = make_zip({"a.exe": DENIED_PROGRAM, "inner.zip": inner_archive})
    page.goto(url)
    choose_files(page, tmp_path, {"a.zip": archive, "c.exe": PROGRAM})
    expect(page.locator("#state")).to_contain_text("2 files")
    names = page.locator("button.name")
    type_text(page, "#search", compute_sha256(archive).upper())
    assert page.inner_text("#count") == "2 results match"
    assert names.all_inner_texts() == ["a.zip", "a.exe", "inner.zip!b.exe"]
    type_text(page, "#search", compute_sha256(inner_archive))
    assert names.all_inner_texts() == ["a.zip", "inner.zip!b.exe"]
    type_text(page, "#search", "malicious")
    assert names.all_inner_texts() == ["a.zip", "a.exe"]


def test_clear_cancels_a_batch(page, url, tmp_path):
    held_requests = []

    def hold_later_requests(route):
        held_requests.append(route)
        if len(held_requests) == 1:
            route.continue_()

    page.goto(url)
    page.route("**/v1/results*", hold_later_requests)
    choose_files(page, tmp_path, {name: name for name in "abcd"})
    expect(page.locator("#state")).to_contain_text("2 more to go")
    page.click("#clear")
    expect(page.locator("#state")).to_have_text("No file yet.")
    held_requests[1].continue_()
    page.unroute_all(behavior="ignoreErrors")
    choose_files(page, tmp_path, {"new": PROGRAM})
    expect(page.locator("#state")).to_have_text("1 file: 1 undetected.")
    assert page.locator("button.name").all_inner_texts() == ["new"]


def test_clear_resets_the_search_and_the_filter(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"notes": "text"})
    expect(page.locator("#identity")).to_be_visible()
    choose_option(page, "#filter", "unsupported")
    type_text(page, "#search", "notes")
    page.click("#clear")
    assert has_focus(page.locator("#files"))
    choose_files(page, tmp_path, {"new": PROGRAM})
    expect(page.locator("button.name")).to_have_text(["new"])
    assert page.input_value("#search") == ""
    assert page.input_value("#filter") == ""


def test_messages_name_the_controls_at_hand(page, url, cli, tmp_path):
    page.goto(url)
    files = {
        "locked.zip": make_zip({"x (--password)": make_aes_zip({"a": PROGRAM}, "hunter2")}),
        "large.gz": gzip.compress(b"a" * (2 << 20)),
    }
    choose_files(page, tmp_path, files)
    expect(page.locator("#state")).to_have_text("2 files: 2 error.")
    choose_option(page, "#input", "byteplot")
    choose_files(page, tmp_path, {"program": PROGRAM})
    expect(page.locator("#state")).to_have_text("3 files: 3 error.")

    def read_reason(name):
        row = page.locator("tr", has=page.get_by_role("button", name=name, exact=True))
        return row.first.locator("td.reason").inner_text()

    assert read_reason("locked.zip").startswith("from x (--password)")
    assert read_reason("locked.zip").count("--") == 1
    assert "“Archive password”" in read_reason("locked.zip")
    assert "“themselves” under “The files are”" in read_reason("program")
    assert "the service's --max-size" in read_reason("large.gz")
    assert "--max-size" in cli("serve", "--help").out


def test_csv_has_the_root_fields_and_no_formula_under_either_separator(page, url, tmp_path):
    archive = make_zip({"x;=1+1": PROGRAM})
    page.goto(url)
    choose_files(page, tmp_path, {"a!b.zip": archive, "y;=2+2": "text", "z": bytes(2 << 20)})
    expect(page.locator("#state")).to_contain_text("3 files")
    text = export_csv(page)
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=")]
    reader = csv.DictReader(io.StringIO(text))
    rows = {row["path"]: row for row in reader}
    assert reader.fieldnames[-5:] == ["root_path", "root_sha256", "depth", "file_format", "matches"]
    assert rows.keys() == {"a!b.zip!x;=1+1", "y;=2+2", "z"}
    assert rows["a!b.zip!x;=1+1"]["root_path"] == "a!b.zip"
    assert rows["a!b.zip!x;=1+1"]["root_sha256"] == compute_sha256(archive)
    assert rows["a!b.zip!x;=1+1"]["depth"] == "1"
    assert rows["z"]["root_path"] == "z"


def test_results_are_readable_in_a_narrow_window(page, url, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)
    choose_files(page, tmp_path, {"n" * 90: make_zip({"m" * 90: PROGRAM, "notes": "text"})})
    expect(page.locator("#tiles")).to_be_visible()
    assert list_unreadable_cells(page, ".results td, .features td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_limits_passwords_filters_exports_and_a_reload(page, url, tmp_path):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(url)
    files = {
        "=big": bytes(2 << 20),
        "locked": make_aes_zip({"a": PROGRAM}, "hunter2"),
        "b": OTHER_PROGRAM,
    }
    choose_files(page, tmp_path, files)
    expect(page.locator("#state")).to_have_text("3 files: 2 error, 1 undetected.")
    oversized_row = page.locator("tr", has_text="=big")
    expect(oversized_row).to_contain_text("larger than the limit of 1,048,576")
    type_text(page, "#password", "hunter2")
    page.click("#retry")
    expect(page.locator("#state")).to_have_text("3 files: 1 error, 2 undetected.")
    assert not [request_url for request_url in request_urls if "hunter2" in request_url]
    choose_option(page, "#filter", "error")
    assert [row["path"] for row in csv.DictReader(io.StringIO(export_csv(page)))] == ["'=big"]
    page.click("text=The HTTP interface")
    expect(page.get_by_role("heading", name="POST /v1/scan")).to_be_visible()
    page.go_back()
    page.reload()
    assert page.locator("button.name").all_inner_texts() == ["=big"]
    choose_option(page, "#filter", "")
    click_name(page, "b")
    expect(page.locator("#verdict")).to_contain_text("drop the file again")


def test_a_dropped_directory_is_scanned(page, url, tmp_path):
    create_file(tmp_path / "outer/inner/a.exe", PROGRAM)
    page.goto(url)
    drag_data = {"items": [], "files": [str(tmp_path / "outer")], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": 300, "y": 150, "data": drag_data}
        session.send("Input.dispatchDragEvent", event)
    expect(page.locator("#name")).to_have_text("outer/inner/a.exe")


@in_both_browsers
def test_a_token_can_be_typed_and_corrected(page, token_url, tmp_path):
    page.goto(token_url)
    choose_files(page, tmp_path, {"a": PROGRAM})
    expect(page.locator("#token")).to_be_focused()
    page.keyboard.type("x")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("is wrong")
    page.keyboard.type(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("undetected")


def test_tokens_and_a_stopped_service_behind_a_tls_proxy(page, tmp_path):
    with (
        run_service("--token=secret", "--jobs=1") as client,
        run_tls_proxy(client.base_url.port, tmp_path) as proxy_url,
    ):
        assert client.get("v1/model", headers={"Authorization": "Bearer secre"}).status_code == 401
        assert client.get("metrics").status_code == 401
        page.goto(proxy_url)
        choose_files(page, tmp_path, {"a": PROGRAM})
        expect(page.locator("#state.error")).to_contain_text("needs a token")
        type_text(page, "#token", "secret")
        page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_contain_text("undetected")
        assert page.locator("#results tbody tr").count() == 1
    choose_files(page, tmp_path, {"b": OTHER_PROGRAM})
    expect(page.locator("#state.error")).to_contain_text("cannot be reached")
    expect(page.locator("#retry")).to_be_visible()


def test_a_mail_gets_flags_a_triage_sheet_and_exports(page, url, tmp_path):
    page.goto(url)
    choose_files(page, tmp_path, {"a.eml": build_hostile_mail()})
    expect(page.locator("#name")).to_have_text("a.eml")
    expect(page.locator("#details")).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("#details")).to_contain_text("Sub AutoOpen()")
    document = json.loads(read_download(page, page.locator("#export-json").click))
    assert document["mail"]["subject"] == SUBJECT
    assert "macro" in document["flags"]
    assert "content_tables" not in document

    page.set_viewport_size({"width": 1250, "height": 900})
    assert list_unreadable_cells(page, ".results td") == []

    click_name(page, "files.zip")
    expect(page.locator("#name")).to_have_text("a.eml!files.zip")
    expect(page.locator("#details")).to_contain_text("Target of the shortcut")
    click_name(page, "Invoice.pdf.vbs")
    expect(page.locator("#identity")).to_contain_text("misleading_name")
    choose_option(page, "#filter", "misleading_name")
    (row,) = csv.DictReader(io.StringIO(export_csv(page)))
    assert row["path"] == "a.eml!Invoice.pdf.vbs"
    assert row["file_format"] == "vbscript"
    assert set(row["flags"].split()) == {"script", "misleading_name"}
    assert row["matches"] == ""


def test_the_name_of_an_upload_is_flagged_and_stays_out_of_urls(page, url, tmp_path):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(url)
    choose_files(page, tmp_path, {"Rechnung ä.pdf.vbs": b"MsgBox 1"})
    expect(page.locator("#name")).to_have_text("Rechnung ä.pdf.vbs")
    expect(page.locator("td.flags")).to_contain_text("misleading_name")
    assert [request_url for request_url in request_urls if "Rechnung" in request_url] == []


def test_an_archive_without_a_score_gets_its_own_details(page, url, tmp_path):
    archive = make_zip({"a.txt": "http://a.example/"})
    page.goto(url)
    choose_files(page, tmp_path, {"a.zip": archive})
    expect(page.locator("#identity")).to_contain_text(compute_sha256(archive))
    expect(page.locator(".lines")).to_contain_text("http://a.example/")
