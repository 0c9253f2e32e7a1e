// The two interactive heat maps: the model's image, and the file's byteplot.

const HIGHLIGHT_COLOR = "#00e5ff";
const SHIFT_KEY_STEP_MULTIPLIER = 16;

function clamp(value, min, max) {
  return Math.max(min, Math.min(value, max));
}

/** Call `moveCursor` with a pixel distance for each arrow key, and `togglePin` for Enter and Space. */
function bindGridKeys(element, width, moveCursor, togglePin) {
  bindKeys(element, {
    ArrowLeft: (event) => moveCursor(-1, event),
    ArrowRight: (event) => moveCursor(1, event),
    ArrowUp: (event) => moveCursor(-width, event),
    ArrowDown: (event) => moveCursor(width, event),
    Enter: togglePin,
    " ": togglePin,
  });
}

function renderModelImage(container, details, highlighter) {
  const figure = appendElement(container, "figure");
  const image = Object.assign(new Image(), { id: "model-image", alt: "The model's image under a heat map" });
  if (details.tiles.length) image.addEventListener("load", () => renderTiles(figure, image, details, highlighter));
  else figure.append(image);
  image.src = formatPngUrl(details.picture);
  const caption = "What the model sees. Orange raised the score, and blue lowered it.";
  appendElement(figure, "figcaption", { textContent: caption });
}

function readRgbaPixels(image) {
  const canvas = Object.assign(document.createElement("canvas"), { width: image.naturalWidth, height: image.naturalHeight });
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, canvas.width, canvas.height).data;
}

/** Render each tile as a labeled grid with one element for each pixel. */
function renderTiles(figure, image, details, highlighter) {
  const width = image.naturalWidth;
  const rgbaPixels = readRgbaPixels(image);
  const featuresByPixel = new Map(details.pixels.map((feature) => [feature.pixels[0], feature]));
  const cellsByPixel = new Map();
  const tiles = Object.assign(document.createElement("div"), {
    id: "tiles",
    tabIndex: 0,
    role: "application",
    ariaLabel: "The model's image. The arrow keys move from pixel to pixel, and Enter pins one",
  });
  tiles.style.setProperty("--tile-width", width);
  figure.prepend(tiles);
  for (const [name, startRow, stopRow] of details.tiles) {
    const tile = appendElement(tiles, "div", { className: "tile" });
    appendElement(tiles, "span", { textContent: name });
    for (let index = startRow * width; index < stopRow * width; index++) {
      const cell = appendElement(tile, "i");
      cell.style.background = `rgb(${rgbaPixels.slice(4 * index, 4 * index + 3)})`;
      if (!featuresByPixel.has(index)) continue;
      cellsByPixel.set(index, cell);
      highlighter.bindElement(cell, featuresByPixel.get(index));
    }
  }
  highlighter.subscribe((_, pixelIndices) => {
    for (const [index, cell] of cellsByPixel) cell.classList.toggle("highlighted", pixelIndices.has(index));
  });
  if (featuresByPixel.size) bindTileKeys(tiles, width, featuresByPixel, highlighter);
}

/** Move a cursor over the named pixels. It skips pixels that have no feature. */
function bindTileKeys(tiles, width, featuresByPixel, highlighter) {
  const indices = [...featuresByPixel.keys()].sort((left, right) => left - right);
  let cursorIndex = indices[0];
  const moveCursor = (distance) => {
    const target = cursorIndex + distance;
    const nextIndex = distance > 0 ? indices.find((index) => index >= target) : indices.findLast((index) => index <= target);
    cursorIndex = nextIndex ?? cursorIndex;
    highlighter.preview(featuresByPixel.get(cursorIndex));
  };
  bindGridKeys(tiles, width, moveCursor, () => highlighter.togglePin(featuresByPixel.get(cursorIndex)));
}

function renderByteplot(container, details, highlighter) {
  const { grid } = details;
  const figure = appendElement(container, "figure");
  const plot = appendElement(figure, "div", {
    id: "plot",
    tabIndex: 0,
    role: "application",
    ariaLabel: "The file's bytes. The arrow keys move from pixel to pixel, and Enter pins one",
  });
  appendElement(plot, "img", { id: "byteplot", alt: "The file's byteplot", src: formatPngUrl(details.byteplot) });
  const overlay = appendElement(plot, "canvas", { width: grid.width, height: grid.rows });
  const marker = appendElement(plot, "i", { id: "cursor", hidden: true });
  const legend = details.method ? " Orange ranges raised the score." : "";
  const caption = `The file, row by row.${legend} The arrow keys move the cursor.`;
  appendElement(figure, "figcaption", { textContent: caption });
  highlighter.subscribe(({ ranges }) => {
    drawRanges(overlay, grid, ranges);
    marker.hidden = !ranges.length;
    if (ranges.length) positionMarker(marker, grid, ranges[0][0]);
  });
  bindByteplotInput(plot, details, highlighter);
}

function drawRanges(canvas, { width, rows, step }, ranges) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, width, rows);
  context.fillStyle = HIGHLIGHT_COLOR;
  for (const [offset, length] of ranges) {
    const startPixel = Math.floor(offset / step);
    const stopPixel = Math.ceil((offset + length) / step);
    for (let row = Math.floor(startPixel / width); row * width < stopPixel; row++) {
      const left = Math.max(startPixel - row * width, 0);
      const right = Math.min(stopPixel - row * width, width);
      context.fillRect(left, row, right - left, 1);
    }
  }
}

function positionMarker(marker, { width, rows, step }, offset) {
  const pixelIndex = Math.floor(offset / step);
  const column = pixelIndex % width;
  const row = Math.floor(pixelIndex / width);
  marker.style.left = `${(100 * (column + 0.5)) / width}%`;
  marker.style.top = `${(100 * (row + 0.5)) / rows}%`;
}

function bindByteplotInput(plot, details, highlighter) {
  const { width, rows, step } = details.grid;
  let cursorOffset = 0;
  const selectOffset = (offset) => {
    cursorOffset = clamp(offset, 0, details.size - 1);
    return { ranges: [[cursorOffset, HEX_PREVIEW_LENGTH]], isByteplotCursor: true };
  };
  const selectPointerOffset = (event) => {
    const bounds = plot.getBoundingClientRect();
    const column = Math.floor(((event.clientX - bounds.left) / bounds.width) * width);
    const row = Math.floor(((event.clientY - bounds.top) / bounds.height) * rows);
    return selectOffset((row * width + column) * step);
  };
  plot.addEventListener("pointermove", (event) => {
    if (!highlighter.pinnedSelection) highlighter.preview(selectPointerOffset(event));
  });
  plot.addEventListener("click", (event) => {
    // A second click anywhere in the plot unpins, since the same pixel is too small to hit twice.
    if (highlighter.pinnedSelection?.isByteplotCursor) highlighter.unpin();
    else highlighter.togglePin(selectPointerOffset(event));
  });
  const moveCursor = (distance, event) => {
    const multiplier = event.shiftKey ? SHIFT_KEY_STEP_MULTIPLIER : 1;
    highlighter.preview(selectOffset(cursorOffset + distance * step * multiplier));
  };
  bindGridKeys(plot, width, moveCursor, () => highlighter.togglePin(selectOffset(cursorOffset)));
}
