"""A saved explanation, in a browser."""

import pytest
from browser_actions import assert_tab_order_is_complete, list_unreadable_cells, tab_to
from builders import LAUNCHERS
from playwright.sync_api import expect

import malsight


@pytest.fixture(scope="module")
def explanation():
    return malsight.explain(LAUNCHERS[0])


@pytest.fixture(autouse=True)
def open_saved_page(explanation, page, tmp_path):
    malsight.save_explanation(explanation, tmp_path / "why.html")
    page.goto((tmp_path / "why.html").as_uri())
    expect(page.locator("#tiles")).to_contain_text("header")


def test_the_page_has_the_caveat_rounded_scores_and_excerpts(explanation, page):
    text = page.inner_text("body")
    assert "undetected does not mean safe" in text
    assert str(explanation.result.score)[:8] not in text
    page.locator("#ranges tr[tabindex]").first.hover()
    first_range = explanation.ranges[0]
    expected_bytes = LAUNCHERS[0].read_bytes()[first_range.offset :][: min(first_range.length, 16)]
    assert expected_bytes.hex(" ").upper() in page.inner_text("#pointer")


def test_tab_visits_every_control(page):
    assert_tab_order_is_complete(page)


def test_arrow_keys_scroll_from_a_table_row(page):
    page.locator(".features tr[tabindex]").first.click()
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => scrollY > 0")


def test_arrow_keys_move_over_the_pixels_and_space_pins_one(explanation, page):
    tab_to(page, page.locator("#tiles"))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Space")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#pointer").startswith(explanation.all_features[1].text)
    assert "Pinned" in page.inner_text("#pointer")
    page.click("h1")
    page.keyboard.press("Escape")
    assert "Pinned" not in page.inner_text("#pointer")


def test_the_page_is_readable_at_390_pixels(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert list_unreadable_cells(page, ".features td, #identity td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
