// Renders one sample's verdict, explanation, identity and triage sheet.

const DISPLAY_ONLY_KEYS = [
  ...["picture", "byteplot", "pixels", "tiles", "grid", "fields", "excerpts"],
  ...["identity_rows", "finding_tables", "content_tables"],
];

let activeHighlighter = null;
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") activeHighlighter?.unpin();
});

/**
 * Replace the content of `container` with a sample's details.
 * @param details The document that `build_details` returns, or only a result.
 * @param sampleBytes The sample's bytes, if the page has them.
 * @param note A sentence to show under the verdict.
 */
function renderDetails(container, details, { sampleBytes, note } = {}) {
  container.replaceChildren();
  appendElement(container, "h2", { id: "name", textContent: escapeControlCharacters(details.path), tabIndex: -1 });
  appendElement(container, "p", { id: "verdict", className: details.verdict, textContent: formatVerdict(details) });
  if (note) appendElement(container, "p", { id: "note", textContent: escapeControlCharacters(note) });
  if (!details.identity) return;

  const columns = appendElement(container, "div", { className: "columns" });
  const tableColumn = appendElement(columns, "div");
  const imageColumn = appendElement(columns, "div", { className: "heat-maps" });
  const statusElement = appendElement(imageColumn, "p", {
    id: "pointer",
    ariaLive: "polite",
    textContent: `Point at ${details.method ? "a feature, a pixel or a range" : "a pixel"}. A click or Enter pins it.`,
    hidden: !details.picture && !details.byteplot,
  });
  activeHighlighter = new Highlighter(details, sampleBytes, statusElement);

  renderSheetTables(tableColumn, details.finding_tables);
  renderFeatureTable(tableColumn, "For malware", details.features.filter(({ effect }) => effect > 0), activeHighlighter);
  renderFeatureTable(tableColumn, "Against", details.features.filter(({ effect }) => effect < 0), activeHighlighter);
  renderRangeTable(tableColumn, details.ranges, activeHighlighter);
  renderIdentityTable(tableColumn, details);
  renderVersionTable(tableColumn, details.identity.version_info);
  renderSectionTable(tableColumn, details.identity.sections);
  renderSheetTables(tableColumn, details.content_tables);
  renderExportButton(tableColumn, details);
  if (details.picture) renderModelImage(imageColumn, details, activeHighlighter);
  if (details.byteplot) renderByteplot(imageColumn, details, activeHighlighter);
}

function formatVerdict(result) {
  let text = result.verdict;
  if (result.score !== null) {
    text += `, score ${result.score.toFixed(3)} against a threshold of ${result.threshold.toFixed(3)}`;
  }
  if (result.family) text += `, family ${result.family} (${result.family_score.toFixed(2)})`;
  if (result.reason) text += ` (${result.reason})`;
  return escapeControlCharacters(text);
}

/** Append a titled table in a `div` that has `properties`, and return the `tr` of each of `rows`. */
function renderTable(parent, properties, title, header, rows) {
  const container = appendElement(parent, "div", properties);
  appendElement(container, "h3", { textContent: escapeControlCharacters(title) });
  const table = appendElement(appendElement(container, "div", { className: "wide" }), "table");
  if (header.length) {
    const headerRow = appendElement(table, "tr");
    for (const heading of header) appendElement(headerRow, "th", { textContent: heading });
  }
  return rows.map((cells) => {
    const tableRow = appendElement(table, "tr");
    for (const cell of cells) appendElement(tableRow, "td", { textContent: escapeControlCharacters(cell) });
    return tableRow;
  });
}

/** Render the tables of a triage sheet. Their URLs are hostile, so none becomes a link. */
function renderSheetTables(parent, tables) {
  for (const { title, header, rows } of tables) {
    const className = header.length === 1 ? "sheet lines" : "sheet";
    renderTable(parent, { className }, title, header.filter(Boolean), rows);
  }
}

function renderFeatureTable(parent, title, features, highlighter) {
  if (!features.length) return;
  const rows = features.map(({ effect, text, typical_text: typicalText }) => {
    const sign = effect > 0 ? "+" : "";
    return [sign + effect.toFixed(2), text, typicalText];
  });
  const tableRows = renderTable(parent, { className: "features" }, title, ["Effect", "The file", "Typical benign"], rows);
  for (const [index, feature] of features.entries()) highlighter.bindTableRow(tableRows[index], feature);
}

function renderRangeTable(parent, ranges, highlighter) {
  if (!ranges.length) return;
  const rows = ranges.map((range) => [
    `0x${formatHex(range.offset, 8)}`,
    range.length,
    range.effect.toFixed(2),
    range.holds ? `${range.place}: ${range.holds}` : range.place,
    range.strings.join(" | "),
  ]);
  const header = ["Offset", "Bytes", "Effect", "Place", "Strings"];
  const tableRows = renderTable(parent, { id: "ranges" }, "Bytes that raised the score", header, rows);
  for (const [index, { offset, length }] of ranges.entries()) {
    highlighter.bindTableRow(tableRows[index], { ranges: [[offset, length]] });
  }
}

function renderIdentityTable(parent, details) {
  const rows = [
    ["Format", details.file_format],
    ["Flags", details.flags.join(", ")],
    ["Rule matches", details.matches.join(", ")],
    ...details.identity_rows,
    ["Size", `${formatCount(details.size, "byte")}, ${details.type}`],
    ["Model", details.model],
  ].filter(([, value]) => value);
  renderTable(parent, { id: "identity" }, "Identity", [], rows);
}

/** The file chooses these keys and could name one "Signer", so they have a table of their own. */
function renderVersionTable(parent, versionInfo) {
  const rows = Object.entries(versionInfo);
  if (rows.length) renderTable(parent, { className: "sheet" }, "Version information, as the file claims", [], rows);
}

function renderSectionTable(parent, sections) {
  if (!sections.length) return;
  const rows = sections.map((section) => [
    section.name,
    formatNumber(section.raw_size),
    formatNumber(section.virtual_size),
    section.entropy.toFixed(2),
    section.access,
  ]);
  renderTable(parent, { id: "sections" }, "Sections", ["Name", "In the file", "In memory", "Entropy", "Access"], rows);
}

function renderExportButton(parent, details) {
  const button = appendElement(appendElement(parent, "p"), "button", { id: "export-json", textContent: "Export as JSON" });
  button.addEventListener("click", () => {
    downloadText(`${details.sha256}.json`, JSON.stringify(omitKeys(details, DISPLAY_ONLY_KEYS), null, 2));
  });
}
