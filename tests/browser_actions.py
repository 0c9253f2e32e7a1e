"""Browser actions that send real key presses and clicks."""

MAX_TAB_COUNT = 120


def type_text(page, selector, text):
    """Replace the content of a text field."""
    page.click(selector)
    page.keyboard.press("Control+a")
    page.keyboard.press("Backspace")
    page.keyboard.type(text)


def choose_option(page, selector, value):
    """Move a closed `select` to the option with `value`."""
    values = page.locator(selector).evaluate("select => [...select.options].map(o => o.value)")
    page.press(selector, "Home")
    for _ in range(values.index(value)):
        page.keyboard.press("ArrowDown")


def has_focus(locator):
    return locator.evaluate("element => element === document.activeElement")


def tab_to(page, locator, key="Tab"):
    """Press `key` until `locator` has the focus."""
    for _ in range(MAX_TAB_COUNT):
        if has_focus(locator):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{MAX_TAB_COUNT} presses of {key} did not reach {locator}")


def assert_tab_order_is_complete(page):
    """Check that Tab visits every visible control in document order, and Shift+Tab in reverse."""
    controls = page.locator("a, button, input, select, [tabindex='0']").filter(visible=True).all()
    assert len(controls) > 3
    page.click("h1")
    for control in controls:
        tab_to_adjacent(page, control, "Tab")
    for control in reversed(controls[:-1]):
        tab_to_adjacent(page, control, "Shift+Tab")


def tab_to_adjacent(page, control, key):
    page.keyboard.press(key)
    # The browser also stops at an element that scrolls and contains no control.
    if page.evaluate("document.activeElement.matches('.wide, #pointer')"):
        page.keyboard.press(key)
    assert has_focus(control), control.evaluate("element => element.outerHTML")[:200]


def list_unreadable_cells(page, selector):
    """Return the text of each non-empty cell that is hidden, clipped or outside the window."""
    script = """cells => cells.filter((cell) => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        const { width, right } = range.getBoundingClientRect();
        const limit = cell.closest("table").parentElement.getBoundingClientRect().right;
        return cell.textContent && (width === 0 || right > Math.min(limit, innerWidth) + 1);
    }).map((cell) => cell.textContent)"""
    return page.locator(selector).evaluate_all(script)


def read_download(page, action):
    """Call `action`, and return the text of the file that it downloads."""
    with page.expect_download() as download:
        action()
    return download.value.path().read_bytes().decode("utf-8-sig")
