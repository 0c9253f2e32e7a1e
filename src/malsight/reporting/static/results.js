// Queries on a tree of rows. A row is a result or a group, and may have `members`.

const SEVERITY_ORDER = ["malicious", "error", "unopened", "classified", "undetected", "allowed", "unsupported"];

/** Return a row's verdict, `unopened`, or its `kind` in a cluster report. */
function getCategory(row) {
  if (row.verdict === "unsupported" && row.flags?.includes("unopened")) return "unopened";
  return row.verdict ?? row.kind;
}

function getMembers(row) {
  return row.members ?? [];
}

/** Return a row and all of its descendants, in pre-order. */
function flattenTree(row) {
  return [row, ...getMembers(row).flatMap(flattenTree)];
}

/** Return the results in a scanned file. A root that has members only summarizes them. */
function listFileResults(root) {
  return getMembers(root).length ? getMembers(root).flatMap(flattenTree) : [root];
}

function hasScore(row) {
  return typeof row.score === "number" || row.verdict === "classified";
}

/** Return a sort key that is lowest for the worst result, as scanning.aggregation orders them. */
function getSeverityKey(row) {
  const score = row.score ?? row.family_score ?? 0;
  return SEVERITY_ORDER.indexOf(getCategory(row)) - score / 2;
}

function findWorstResult(rows) {
  return rows.reduce((worst, row) => (getSeverityKey(row) < getSeverityKey(worst) ? row : worst));
}

/** Return the path of `row` inside `container`, or "" for the container's own result. */
function getRelativePath(row, container) {
  return row.path.slice(container.path.length + 1);
}
