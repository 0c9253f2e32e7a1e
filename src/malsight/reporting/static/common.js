// Utilities for every page. The scripts that a page names are concatenated into one inline module,
// because a saved page cannot load other files.

const OBJECT_URL_LIFETIME_MS = 60_000;

function getElement(id) {
  return document.getElementById(id);
}

function appendElement(parent, tagName, properties) {
  return parent.appendChild(Object.assign(document.createElement(tagName), properties));
}

function readPageData() {
  return JSON.parse(getElement("data").textContent);
}

function formatHex(value, digitCount) {
  return value.toString(16).toUpperCase().padStart(digitCount, "0");
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatPngUrl(base64) {
  return `data:image/png;base64,${base64}`;
}

/** Escape control and bidirectional characters, which could make one name look like another. */
function escapeControlCharacters(text) {
  return String(text).replace(/\p{C}/gu, (character) => `\\u${formatHex(character.codePointAt(0), 4)}`);
}

function omitKeys(object, keys) {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));
}

function downloadText(fileName, text) {
  const url = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}

/** Return the value stored for this tab and page, or null if there is none or storage is disabled. */
function loadSessionValue(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`malsight ${name} ${location.pathname}`));
  } catch {
    return null;
  }
}

/** Store a value for this tab and page. Return false if storage is disabled or full. */
function saveSessionValue(name, value, replacer) {
  try {
    sessionStorage.setItem(`malsight ${name} ${location.pathname}`, JSON.stringify(value, replacer));
    return true;
  } catch {
    return false;
  }
}

/**
 * Call `handlers[event.key]` for a key that is pressed in `element`. Every other key, and every
 * shortcut with Ctrl, Alt or Meta, keeps its default action.
 */
function bindKeys(element, handlers) {
  element.addEventListener("keydown", (event) => {
    const isShortcut = event.ctrlKey || event.altKey || event.metaKey;
    if (isShortcut || event.isComposing || !Object.hasOwn(handlers, event.key)) return;
    event.preventDefault();
    handlers[event.key](event);
  });
}
