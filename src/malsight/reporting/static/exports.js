// Formats rows as CSV and JSON Lines. The CSV rules are those of malsight.io.csv_rows.

const UNEXPORTED_KEYS = ["members", "thumbnail", "upload", "isRequestFailure"];
const BYTE_ORDER_MARK = "\ufeff";
const FORMULA_START = /^ *[=+\-@\t\r\n]/;
// A reader that splits at `;` or a tab ignores the quotes of every column but the first.
const EMBEDDED_FORMULA_START = /(?<=[;\t\r\n])(?= *(?:[=+\-@"]|$))/g;
const NEEDS_QUOTES = /[,;"\t\r\n]/;

function formatCsvCell(value, columnIndex) {
  if (typeof value === "number") return String(value);
  let text = Array.isArray(value) ? value.join(" ") : String(value ?? "");
  if (FORMULA_START.test(text)) text = `'${text}`;
  if (columnIndex > 0) text = text.replace(EMBEDDED_FORMULA_START, "'");
  return NEEDS_QUOTES.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function formatCsv(rows) {
  const records = rows.map((row) => omitKeys(row, UNEXPORTED_KEYS));
  const header = [...new Set(records.flatMap(Object.keys))];
  const lines = [header, ...records.map((record) => header.map((name) => record[name]))];
  return BYTE_ORDER_MARK + lines.map((cells) => `${cells.map(formatCsvCell).join(",")}\r\n`).join("");
}

function formatJsonLines(rows) {
  return rows.map((row) => `${JSON.stringify(omitKeys(row, UNEXPORTED_KEYS))}\n`).join("");
}
