// Links features, pixels and byte ranges, so that pointing at one highlights the other two.
// A selection has `ranges`, which are pairs of offset and length, and may have `pixels` and `text`.

const HEX_PREVIEW_LENGTH = 16;
const MAX_LOCATION_NAME_COUNT = 3;

function haveOverlap(ranges, otherRanges) {
  return ranges.some(([offset, length]) =>
    otherRanges.some(([otherOffset, otherLength]) => offset < otherOffset + otherLength && otherOffset < offset + length),
  );
}

class Highlighter {
  /** The pinned selection, which pointing does not replace, or null. */
  pinnedSelection = null;
  #details;
  #sampleBytes;
  #statusElement;
  #listeners = [];

  /**
   * @param details The document that `build_details` returns.
   * @param sampleBytes The sample's bytes. A saved page has none, and uses `details.excerpts`.
   * @param statusElement The element that describes the current selection.
   */
  constructor(details, sampleBytes, statusElement) {
    this.#details = details;
    this.#sampleBytes = sampleBytes;
    this.#statusElement = statusElement;
  }

  /** Call `listener` with each new selection and the set of its pixel indices. */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  /** Preview `selection` when `element` is hovered or focused, and pin it on a click. */
  bindElement(element, selection) {
    element.addEventListener("pointerenter", () => this.preview(selection));
    element.addEventListener("focus", () => this.preview(selection));
    element.addEventListener("click", () => this.togglePin(selection));
  }

  /** Make a table row selectable, and highlight it whenever a selection overlaps its own. */
  bindTableRow(tableRow, rowSelection) {
    tableRow.tabIndex = 0;
    this.bindElement(tableRow, rowSelection);
    const togglePin = () => this.togglePin(rowSelection);
    bindKeys(tableRow, { Enter: togglePin, " ": togglePin });
    this.subscribe((selection, pixelIndices) => {
      const isHighlighted = rowSelection.pixels
        ? rowSelection.pixels.some((index) => pixelIndices.has(index))
        : haveOverlap(rowSelection.ranges, selection.ranges);
      tableRow.classList.toggle("highlighted", isHighlighted);
      tableRow.ariaSelected = rowSelection === this.pinnedSelection;
    });
  }

  preview(selection) {
    if (!this.pinnedSelection) this.#highlight(selection);
  }

  togglePin(selection) {
    const isPinned = JSON.stringify(selection) === JSON.stringify(this.pinnedSelection);
    this.pinnedSelection = isPinned ? null : selection;
    this.#highlight(selection);
  }

  unpin() {
    if (this.pinnedSelection) this.togglePin(this.pinnedSelection);
  }

  #highlight(selection) {
    const pixelIndices = new Set(selection.pixels ?? this.#findPixelIndices(selection.ranges));
    for (const listener of this.#listeners) listener(selection, pixelIndices);
    const lines = [];
    if (selection.text) lines.push(escapeControlCharacters(selection.text));
    if (selection.ranges.length) lines.push(...this.#describeRange(...selection.ranges[0]));
    if (this.pinnedSelection) lines.push("Pinned: click again, or press Escape");
    this.#statusElement.textContent = lines.join("\n");
  }

  #findPixelIndices(ranges) {
    const features = (this.#details.pixels ?? []).filter((feature) => haveOverlap(feature.ranges, ranges));
    return features.flatMap((feature) => feature.pixels);
  }

  /** Return a line that locates a range, and a hex dump of its first bytes. */
  #describeRange(offset, length) {
    const regions = [...this.#details.parts, ...this.#details.fields];
    const names = regions.filter(({ start, stop }) => start <= offset && offset < stop).map(({ name }) => name);
    const locationText = escapeControlCharacters(names.slice(0, MAX_LOCATION_NAME_COUNT).join(": "));
    const bytes = this.#readBytes(offset, Math.min(length, HEX_PREVIEW_LENGTH));
    const hexText = bytes.map((byte) => formatHex(byte, 2)).join(" ");
    const asciiText = String.fromCharCode(...bytes).replace(/[^ -~]/g, ".");
    return [`0x${formatHex(offset, 8)} in ${locationText}`, `${hexText}  ${asciiText}`];
  }

  #readBytes(offset, length) {
    if (this.#sampleBytes) return [...this.#sampleBytes.subarray(offset, offset + length)];
    const hexPairs = this.#details.excerpts?.[offset]?.match(/../g) ?? [];
    return hexPairs.slice(0, length).map((digits) => parseInt(digits, 16));
  }
}
