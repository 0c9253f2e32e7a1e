// A tree table that sorts, filters and exports. It renders one page of rows at a time, for speed.

const PAGE_ROW_COUNT = 200;
const MAX_EXPANDED_MEMBER_COUNT = 20;
const DISPLAYED_HASH_LENGTH = 12;
const MIN_CONTAINER_HASH_QUERY_LENGTH = 8;
const COLUMN_HEADINGS = { file_format: "format" };
/** Columns that are hidden while no row has a value in them. */
const OPTIONAL_COLUMNS = ["family", "flags", "matches"];
const DEFAULT_VIEW = { query: "", category: "", sortColumn: null, sortDirection: 1 };

function formatCell(column, value) {
  if (value === null || value === undefined) return "";
  if (Array.isArray(value)) return escapeControlCharacters(value.join(", "));
  if (column === "score") return value.toFixed(3);
  if (column === "sha256") return value.slice(0, DISPLAYED_HASH_LENGTH);
  return typeof value === "number" ? formatNumber(value) : escapeControlCharacters(value);
}

/** Compare two sort keys in `direction`, with null last in either direction. */
function compareSortKeys(left, right, direction) {
  if (left === right) return 0;
  if (left === null) return 1;
  if (right === null) return -1;
  return left < right ? -direction : direction;
}

class ResultsTable {
  #columns;
  #onSelect;
  #headerRow;
  #body;
  #view = { ...DEFAULT_VIEW, ...loadSessionValue("table") };
  #roots = [];
  #hiddenColumns = [];
  #selectedRow = null;
  #maxRowCount = PAGE_ROW_COUNT;
  #toggledRows = new WeakSet();
  #searchTexts = new WeakMap();
  /** The rows that the count and the exports cover. */
  #matchingRows = [];
  /** The row of each `tr` in the body, in order. */
  #renderedRows = [];

  /**
   * @param container The element that holds the template macro `render_results_table`.
   * @param columns The keys of a row to display.
   * @param onSelect Called with a clicked row and its root. Without it, names are plain text.
   */
  constructor(container, columns, onSelect) {
    this.#columns = columns;
    this.#onSelect = onSelect;
    this.#headerRow = container.querySelector("thead tr");
    this.#body = container.querySelector("tbody");
    this.#renderHeader();
    this.#bindControls();
  }

  setRows(roots) {
    this.#roots = roots;
    const rows = roots.flatMap(flattenTree);
    this.#hiddenColumns = OPTIONAL_COLUMNS.filter((column) => !rows.some((row) => row[column]?.length));
    this.#renderFilterOptions();
    this.#render();
  }

  /** Remove the rows, the search, the filter and the sort order. */
  clear() {
    getElement("search").value = "";
    this.#roots = [];
    this.#updateView(DEFAULT_VIEW);
    this.#renderFilterOptions();
  }

  get #isFiltered() {
    return Boolean(this.#view.query || this.#view.category);
  }

  #bindControls() {
    const search = getElement("search");
    search.value = this.#view.query;
    search.addEventListener("input", () => this.#updateView({ query: search.value.trim().toLowerCase() }));
    const filter = getElement("filter");
    filter.addEventListener("change", () => this.#updateView({ category: filter.value }));
    getElement("more").addEventListener("click", () => this.#showNextPage());
    getElement("export-csv").addEventListener("click", () => {
      downloadText("malsight.csv", formatCsv(this.#matchingRows));
    });
    getElement("export-jsonl").addEventListener("click", () => {
      downloadText("malsight.jsonl", formatJsonLines(this.#matchingRows));
    });
  }

  #updateView(changes) {
    Object.assign(this.#view, changes);
    saveSessionValue("table", this.#view);
    this.#maxRowCount = PAGE_ROW_COUNT;
    this.#render();
  }

  #showNextPage() {
    this.#maxRowCount += PAGE_ROW_COUNT;
    this.#render();
  }

  #sortBy(column) {
    const sortDirection = this.#view.sortColumn === column ? -this.#view.sortDirection : 1;
    this.#updateView({ sortColumn: column, sortDirection });
  }

  #getSortKey(row) {
    const column = this.#view.sortColumn ?? "verdict";
    if (Array.isArray(row[column])) return row[column].join() || null;
    if (column !== "verdict") return row[column] ?? null;
    return row.verdict ? getSeverityKey(findWorstResult(flattenTree(row))) : 0;
  }

  #matchesQuery(row) {
    if (!this.#searchTexts.has(row)) {
      const columns = this.#columns.filter((column) => column !== "thumbnail");
      const cells = columns.map((column) => formatCell(column, row[column]));
      const terms = [...cells, row.path, row.size, row.sha256, row.type];
      this.#searchTexts.set(row, terms.join(" ").toLowerCase());
    }
    const { query } = this.#view;
    // An archive inside another has no row, so its hash occurs only as its members' `parent`.
    if (query.length >= MIN_CONTAINER_HASH_QUERY_LENGTH && row.parent?.startsWith(query)) return true;
    return this.#searchTexts.get(row).includes(query);
  }

  /**
   * Return a node for each of `rows` that matches or has a matching descendant, in sort order.
   * A query that matches a group's name or hash selects all of its members too.
   */
  #selectNodes(rows, isInMatchingGroup) {
    const { query, category, sortDirection } = this.#view;
    const nodes = [];
    for (const row of rows) {
      const isMatchingGroup = isInMatchingGroup || row.path.toLowerCase().includes(query) || row.sha256?.includes(query);
      const matchesCategory = !category || getCategory(row) === category || row.flags?.includes(category);
      const isMatch = matchesCategory && (isMatchingGroup || this.#matchesQuery(row));
      const children = this.#selectNodes(getMembers(row), isMatchingGroup);
      if (isMatch || children.length) nodes.push({ row, isMatch, children, sortKey: this.#getSortKey(row) });
    }
    return nodes.sort((left, right) => compareSortKeys(left.sortKey, right.sortKey, sortDirection));
  }

  /** Yield the matching rows. A root only summarizes its members, so it counts if none of them matches. */
  *#iterateMatchingRows(nodes, isTopLevel) {
    for (const { row, isMatch, children } of nodes) {
      const isSummary = isTopLevel && children.length > 0;
      if (isMatch && !isSummary) yield row;
      yield* this.#iterateMatchingRows(children, false);
    }
  }

  /** Yield each node that is not inside a collapsed one, with the rows above it from the root down. */
  *#iterateVisibleNodes(nodes, ancestors) {
    for (const node of nodes) {
      yield { node, ancestors };
      if (this.#isExpanded(node.row)) yield* this.#iterateVisibleNodes(node.children, [...ancestors, node.row]);
    }
  }

  #isExpanded(row) {
    const isExpandedByDefault = this.#isFiltered || getMembers(row).length <= MAX_EXPANDED_MEMBER_COUNT;
    return this.#toggledRows.has(row) ? !isExpandedByDefault : isExpandedByDefault;
  }

  #toggleRow(row) {
    if (!this.#toggledRows.delete(row)) this.#toggledRows.add(row);
    this.#render();
  }

  #selectRow(row, root) {
    this.#selectedRow = row;
    for (const [index, renderedRow] of this.#renderedRows.entries()) {
      this.#body.rows[index].ariaCurrent = renderedRow === row;
    }
    this.#onSelect(row, root);
  }

  #renderHeader() {
    for (const column of this.#columns) {
      const cell = appendElement(this.#headerRow, "th", { className: column });
      if (column === "thumbnail") continue;
      const button = appendElement(cell, "button", { textContent: COLUMN_HEADINGS[column] ?? column });
      button.addEventListener("click", () => this.#sortBy(column));
    }
  }

  #renderFilterOptions() {
    const filter = getElement("filter");
    const rows = this.#roots.flatMap(flattenTree);
    const flags = rows.flatMap((row) => row.flags ?? []).sort();
    const categories = new Set(["", ...rows.map(getCategory), ...flags, this.#view.category]);
    filter.replaceChildren(...categories.values().map((category) => new Option(category || "everything", category)));
    filter.value = this.#view.category;
  }

  #render() {
    const nodes = this.#selectNodes(this.#roots, false);
    const visibleNodes = [...this.#iterateVisibleNodes(nodes, [])];
    this.#matchingRows = [...this.#iterateMatchingRows(nodes, true)];
    this.#renderBody(visibleNodes.slice(0, this.#maxRowCount));
    getElement("more").hidden = visibleNodes.length <= this.#maxRowCount;

    const matchCount = this.#matchingRows.length;
    const verb = matchCount === 1 ? " matches" : " match";
    getElement("count").textContent = formatCount(matchCount, "result") + (this.#isFiltered ? verb : "");
    const sortOrder = this.#view.sortDirection > 0 ? "ascending" : "descending";
    for (const cell of this.#headerRow.cells) {
      cell.hidden = this.#hiddenColumns.includes(cell.className);
      cell.ariaSort = cell.className === this.#view.sortColumn ? sortOrder : null;
    }
  }

  /** Replace the body's rows, and move the keyboard focus to the same button in the new ones. */
  #renderBody(visibleNodes) {
    const focusedButton = this.#body.contains(document.activeElement) ? document.activeElement : null;
    const focusedRow = this.#renderedRows[focusedButton?.closest("tr").sectionRowIndex];
    this.#body.replaceChildren();
    this.#renderedRows = visibleNodes.map(({ node }) => node.row);
    for (const { node, ancestors } of visibleNodes) {
      const tableRow = this.#renderRow(node.row, ancestors);
      if (node.row !== focusedRow) continue;
      tableRow.querySelector(`.${focusedButton.className}`).focus({ preventScroll: true });
    }
  }

  #renderRow(row, ancestors) {
    const tableRow = appendElement(this.#body, "tr", { className: row.verdict ?? "" });
    tableRow.ariaCurrent = row === this.#selectedRow;
    tableRow.style.setProperty("--depth", ancestors.length);
    for (const column of this.#columns) {
      const cell = appendElement(tableRow, "td", { className: column, hidden: this.#hiddenColumns.includes(column) });
      if (column === "path") this.#renderPathCell(cell, row, ancestors);
      else if (column !== "thumbnail") cell.textContent = formatCell(column, row[column]);
      else if (row.thumbnail) appendElement(cell, "img", { src: formatPngUrl(row.thumbnail), alt: "" });
      if (column === "sha256") cell.title = row.sha256 ?? "";
    }
    return tableRow;
  }

  #renderPathCell(cell, row, ancestors) {
    const memberCount = getMembers(row).length;
    if (memberCount) {
      const isExpanded = this.#isExpanded(row);
      const toggle = appendElement(cell, "button", {
        className: "toggle",
        textContent: isExpanded ? "▾" : "▸",
        ariaExpanded: isExpanded,
        ariaLabel: formatCount(memberCount, "member"),
      });
      toggle.addEventListener("click", () => this.#toggleRow(row));
    }
    const parent = ancestors.at(-1);
    const isMember = parent?.verdict && row.path.startsWith(parent.path);
    const name = isMember ? getRelativePath(row, parent) || "(the file itself)" : row.path;
    const label = appendElement(cell, this.#onSelect ? "button" : "span", {
      className: "name",
      textContent: escapeControlCharacters(name),
    });
    if (this.#onSelect) label.addEventListener("click", () => this.#selectRow(row, ancestors[0] ?? row));
  }
}
