// Combines two scans of one file, so that a retry never replaces a result with a failure.

const SUMMARY_FIELDS = ["verdict", "score", "threshold", "family", "family_score"];

/** Rank how much a result says. A retry may replace it only with one of at least the same rank. */
function getResultRank(result) {
  return { error: 0, unsupported: 1, malicious: 3 }[result.verdict] ?? 2;
}

/** Return the `results` that are not errors, and that outrank all `otherResults` of the same path. */
function findExclusiveResults(results, otherResults) {
  const otherResultsByPath = Map.groupBy(otherResults, ({ path }) => path);
  return results.filter((result) => {
    const rank = getResultRank(result);
    const counterparts = otherResultsByPath.get(result.path) ?? [];
    return rank > 0 && counterparts.every((other) => getResultRank(other) < rank);
  });
}

function listErrorPaths(results) {
  return new Set(results.filter(({ verdict }) => verdict === "error").map(({ path }) => path));
}

/** Return whether one of `results` is at `path`, or is a member of the file at `path`. */
function hasResultWithin(results, path) {
  return results.some((result) => result.path === path || result.path.startsWith(`${path}!`));
}

/** Return the best result for each path, and the errors that neither scan resolved. */
function mergeResults(oldResults, newResults, gainedResults) {
  const gainedPaths = new Set(gainedResults.map(({ path }) => path));
  const oldErrorPaths = listErrorPaths(oldResults);
  const newErrorPaths = listErrorPaths(newResults);
  const keptResults = oldResults.filter(({ verdict, path }) => {
    if (verdict !== "error") return !gainedPaths.has(path);
    return newErrorPaths.has(path) || !hasResultWithin(newResults, path);
  });
  const addedErrors = newResults.filter(
    ({ verdict, path }) => verdict === "error" && !oldErrorPaths.has(path) && !hasResultWithin(oldResults, path),
  );
  return [...keptResults, ...gainedResults, ...addedErrors];
}

/** Return `root` with `results` as its direct members, summarized by the worst of them. */
function summarizeResults(root, results) {
  const worst = findWorstResult(results);
  const relativePath = getRelativePath(worst, root);
  const reasonParts = [relativePath && `from ${relativePath}`, worst.reason].filter(Boolean);
  const summary = {
    ...root,
    ...Object.fromEntries(SUMMARY_FIELDS.map((field) => [field, worst[field]])),
    flags: [...new Set(results.flatMap(({ flags }) => flags))],
    matches: [...new Set(results.flatMap(({ matches }) => matches))].sort(),
    reason: reasonParts.join(": ") || null,
    members: results.map((result) => ({ ...result, members: [] })),
  };
  const isPartial = results.some((result) => result.verdict === "error" || result.verdict === "unsupported");
  if (isPartial) summary.flags = [...summary.flags, "partial"];
  return summary;
}

/** Return the tree to display after a file that has `oldRoot` was scanned again. */
function mergeScans(oldRoot, newRoot) {
  if (oldRoot.isRequestFailure) return newRoot;
  if (newRoot.isRequestFailure) return oldRoot;
  const oldResults = listFileResults(oldRoot);
  const newResults = listFileResults(newRoot);
  if (!findExclusiveResults(oldResults, newResults).length) return newRoot;
  // Rows that were restored after a reload have no file until it is dropped again.
  for (const row of flattenTree(oldRoot)) row.upload ??= newRoot.upload;
  const gainedResults = findExclusiveResults(newResults, oldResults);
  if (!gainedResults.length) return oldRoot;
  // Each scan opened members that the other did not, as with two passwords in one archive.
  return summarizeResults(newRoot, mergeResults(oldResults, newResults, gainedResults));
}
