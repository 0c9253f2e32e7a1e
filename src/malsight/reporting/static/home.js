// The entry point of the service's page: the upload queue, the status line and the controls.

const COLUMNS = ["verdict", "score", "path", "family", "file_format", "flags", "matches", "size", "reason", "sha256"];
const RENDER_INTERVAL_MS = 500;
const TEXT_FIELD_SELECTOR = "input[type=password], input[type=search]";

/** The uploads that are scanned together. Clear aborts a batch, including its request in flight. */
class UploadBatch {
  queue = [];
  abortController = new AbortController();
  /** The error that makes further requests pointless, or null. */
  stopError = null;
  /** The last error of a retry whose earlier result was kept, or null. */
  retryError = null;
  scannedRoots = [];
}

const resultsTable = new ResultsTable(getElement("results"), COLUMNS, showRowDetails);
let roots = loadSessionValue("results") ?? [];
let areResultsSaved = true;
let activeBatch = null;
let detailsAbortController = new AbortController();
let dropAbortController = new AbortController();

function setStatus(text, className = "") {
  Object.assign(getElement("state"), { textContent: text, className });
}

function formatSummary() {
  const rootsByCategory = Map.groupBy(roots, getCategory);
  const categories = SEVERITY_ORDER.filter((category) => rootsByCategory.has(category));
  const counts = categories.map((category) => `${formatNumber(rootsByCategory.get(category).length)} ${category}`);
  return `${formatCount(roots.length, "file")}: ${counts.join(", ")}.`;
}

function canRetry(root) {
  return root.upload && flattenTree(root).some(({ verdict }) => verdict === "error" || verdict === "unsupported");
}

function renderResults() {
  getElement("results").hidden = !roots.length;
  getElement("clear").hidden = !roots.length && !activeBatch;
  getElement("retry").hidden = !roots.some(canRetry);
  resultsTable.setRows(roots);
}

function saveResults() {
  areResultsSaved = saveSessionValue("results", roots, (key, value) => (key === "upload" ? undefined : value));
}

/** Return whether two rows are scans of one file. Equal names alone do not imply that. */
function isSameFile(root, otherRoot) {
  if (root.upload?.file === otherRoot.upload.file) return true;
  return root.sha256 !== null && root.sha256 === otherRoot.sha256 && root.path === otherRoot.path;
}

/** Add a scanned file, merged with its earlier scans, and return its row. */
function addRoot(newRoot) {
  const earlierRoots = new Set(roots.filter((root) => isSameFile(root, newRoot)));
  const mergedRoot = earlierRoots.values().reduce((merged, root) => mergeScans(root, merged), newRoot);
  roots = [...roots.filter((root) => !earlierRoots.has(root)), mergedRoot];
  return mergedRoot;
}

async function scanUpload(upload, batch) {
  let root;
  let requestError = null;
  try {
    if (batch.stopError) throw batch.stopError;
    root = await fetchRowTree(upload, batch.abortController.signal);
  } catch (error) {
    requestError = error;
    root = buildFailureRow(upload, error);
  }
  if (batch.abortController.signal.aborted) return;
  const mergedRoot = addRoot(root);
  batch.scannedRoots.push(mergedRoot);
  if (requestError?.stopsBatch) batch.stopError = requestError;
  else if (requestError && mergedRoot !== root) batch.retryError = requestError;
}

/** Scan the queue with one request at a time, so that a large drop cannot overload the service. */
async function runBatch(batch) {
  let lastRenderTime = 0;
  while (batch.queue.length) {
    const upload = batch.queue.shift();
    const remainder = batch.queue.length ? ` ${formatNumber(batch.queue.length)} more to go.` : "";
    setStatus(`Scanning ${escapeControlCharacters(upload.name)}…${remainder}`, "busy");
    if (Date.now() - lastRenderTime > RENDER_INTERVAL_MS) {
      renderResults();
      lastRenderTime = Date.now();
    }
    await scanUpload(upload, batch);
    if (batch.abortController.signal.aborted) return;
  }
  finishBatch(batch);
}

function finishBatch({ stopError, retryError, scannedRoots }) {
  activeBatch = null;
  renderResults();
  saveResults();
  if (stopError?.needsToken) {
    setStatus(`Stopped: ${stopError.message}. Enter it under “Token”, and press Enter. ${formatSummary()}`, "error");
    getElement("login").hidden = false;
    getElement("token").focus();
    getElement("token").select();
  } else if (stopError) {
    setStatus(`Stopped: ${stopError.message}. ${formatSummary()}`, "error");
  } else if (retryError) {
    setStatus(`A retry failed, so its earlier result stays: ${retryError.message}. ${formatSummary()}`, "error");
  } else {
    setStatus(formatSummary());
    if (scannedRoots.length === 1) showRowDetails(scannedRoots[0], scannedRoots[0], { isAutomatic: true });
  }
}

/** Queue files, each a `name` and a `file`, with the current values of the controls. */
function enqueueFiles(namedFiles) {
  if (!namedFiles.length) return;
  const input = getElement("input").value;
  const password = getElement("password").value;
  const isRunning = activeBatch !== null;
  activeBatch ??= new UploadBatch();
  for (const { name, file } of namedFiles) activeBatch.queue.push({ name, file, input, password });
  if (!isRunning) runBatch(activeBatch);
}

function retryFailedUploads() {
  enqueueFiles(roots.filter(canRetry).map(({ upload }) => upload));
}

function clearPage() {
  activeBatch?.abortController.abort();
  activeBatch = null;
  detailsAbortController.abort();
  dropAbortController.abort();
  dropAbortController = new AbortController();
  roots = [];
  resultsTable.clear();
  getElement("details").replaceChildren();
  getElement("details").ariaBusy = false;
  renderResults();
  saveResults();
  setStatus("No file yet.");
  getElement("files").focus(); // the Clear button is now hidden
}

/** Return the row that a file's own row opens: as in `explain`, the worst one that has a score, or else itself. */
function selectResultToExplain(root) {
  const scoredResults = listFileResults(root).filter(hasScore);
  return scoredResults.length ? findWorstResult(scoredResults) : root;
}

/** Return a row's `details` and `sampleBytes`, or its result with the cause of their absence. */
async function loadDetails(row, signal) {
  const buildFallback = (remark) => ({ details: { ...row, reason: [row.reason, remark].filter(Boolean).join("; ") } });
  if (!row.sha256) return { details: row };
  if (!row.upload) return buildFallback("drop the file again to see its details");
  try {
    return await fetchDetails(row, signal);
  } catch (error) {
    if (error.needsToken) getElement("login").hidden = false;
    return buildFallback(`no details: ${error.message}`);
  }
}

async function showRowDetails(clickedRow, root, { isAutomatic = false } = {}) {
  detailsAbortController.abort();
  detailsAbortController = new AbortController();
  const { signal } = detailsAbortController;
  const row = clickedRow === root ? selectResultToExplain(root) : clickedRow;
  const container = getElement("details");
  container.ariaBusy = true;
  const focusedElement = document.activeElement;
  const { details, sampleBytes } = await loadDetails(row, signal);
  if (signal.aborted) return;
  container.ariaBusy = false;
  const hasWorseResult = clickedRow === root && getSeverityKey(root) < getSeverityKey(row);
  const note = hasWorseResult ? `This is its worst result that has a score. The whole file is ${formatFileVerdict(root)}.` : "";
  renderDetails(container, details, { sampleBytes, note });
  // Do not take the focus from a user who has moved on, or who is typing.
  if (document.activeElement !== focusedElement) return;
  if (isAutomatic && focusedElement.matches(TEXT_FIELD_SELECTOR)) return;
  getElement("name").focus({ preventScroll: true });
  getElement("name").scrollIntoView();
}

function formatFileVerdict(root) {
  const category = getCategory(root) === "error" ? "an error" : getCategory(root);
  return root.reason ? `${category} (${root.reason})` : category;
}

/** Yield each file at or under a dropped entry, as a `name` and a `file`. */
async function* walkEntry(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    yield { name: entry.fullPath.slice(1), file };
    return;
  }
  const reader = entry.createReader();
  while (true) {
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return;
    for (const child of children) yield* walkEntry(child);
  }
}

async function listItemFiles(item) {
  // The browser invalidates `item` once the drop handler returns, so it is read before any await.
  const entry = item.webkitGetAsEntry();
  if (entry?.isDirectory) return Array.fromAsync(walkEntry(entry));
  const file = item.getAsFile();
  return [{ name: file.name, file }];
}

async function handleDrop(event) {
  event.preventDefault();
  const { signal } = dropAbortController;
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  let namedFiles;
  try {
    namedFiles = (await Promise.all(items.map(listItemFiles))).flat();
  } catch (error) {
    setStatus(`The browser cannot read that directory: ${error.message}`, "error");
    return;
  }
  if (signal.aborted) return;
  if (!namedFiles.length) setStatus("What was dropped contains no file.", "error");
  enqueueFiles(namedFiles);
}

function handleFileSelection({ target }) {
  enqueueFiles([...target.files].map((file) => ({ name: file.name, file })));
  target.value = ""; // so that choosing the same file again is a change
}

getElement("files").addEventListener("change", handleFileSelection);
getElement("retry").addEventListener("click", retryFailedUploads);
getElement("clear").addEventListener("click", clearPage);
bindKeys(getElement("token"), { Enter: retryFailedUploads });
bindKeys(getElement("password"), { Enter: retryFailedUploads });
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", handleDrop);
window.addEventListener("beforeunload", (event) => {
  if (activeBatch || (roots.length && !areResultsSaved)) event.preventDefault();
});

renderResults();
if (roots.length) {
  setStatus(`${formatSummary()} These are from before the page was reloaded: drop a file again to see its details.`);
}
