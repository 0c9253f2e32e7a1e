// Requests to the service. It stores nothing, so each request sends the file again.
// An upload is a `file` with its display `name`, and the `input` and `password` to send.

// The service selects a member by hash, so it may describe an identical one of another name.
const NAME_DEPENDENT_FIELDS = [
  ...["path", "parent", "root_path", "root_sha256", "depth"],
  ...["verdict", "reason", "file_format", "flags", "matches"],
];
const { max_upload: MAX_UPLOAD_SIZE, fields: RESULT_FIELDS } = readPageData();

class RequestError extends Error {
  /** `stopsBatch` marks a failure that every further upload would meet too. */
  constructor(message, { stopsBatch = false, needsToken = false } = {}) {
    super(message);
    this.stopsBatch = stopsBatch || needsToken;
    this.needsToken = needsToken;
  }
}

function describeInputChoice(value) {
  const option = [...getElement("input").options].find((option) => option.value === value);
  return `the choice “${option?.text ?? value}” under “The files are”`;
}

/** Replace the command-line options and request parameters in a message with this page's controls. */
function translateMessage(message) {
  return message
    .replace(/\((?:--password|the X-Password header)\)/g, "(fill in “Archive password”, and press “Try again”)")
    .replace(/--password|the X-Password header/g, "“Archive password”")
    .replace(/(?:leave out|omit) (?:--input|\?input=)/g, () => `use ${describeInputChoice("file")}`)
    .replace(/(?:--input |\?input=)(\w+)/g, (_, value) => describeInputChoice(value))
    .replace(/\((--[a-z-]+)\)/g, "(the service's $1)");
}

/** Translate a result's reason. A summary's starts with a member's name, which must not change. */
function translateReason(result) {
  if (!result.reason) return result.reason;
  const worstMember = listFileResults(result).find((member) => {
    const prefix = `from ${getRelativePath(member, result)}`;
    return result.reason === prefix || result.reason.startsWith(`${prefix}: `);
  });
  const prefix = worstMember ? `from ${getRelativePath(worstMember, result)}` : "";
  return prefix + translateMessage(result.reason.slice(prefix.length));
}

/** Convert a tree of results from the service to rows that have the file's `upload`. */
function buildRowTree(result, upload) {
  return {
    ...result,
    reason: translateReason(result),
    members: result.members.map((member) => buildRowTree(member, upload)),
    upload,
  };
}

/** Build the row of a file for which the service returned no result. */
function buildFailureRow(upload, error) {
  return {
    ...Object.fromEntries(RESULT_FIELDS.map((field) => [field, null])),
    path: upload.name,
    size: upload.file.size,
    verdict: "error",
    reason: `not scanned: ${error.message}`,
    flags: [],
    matches: [],
    root_path: upload.name,
    depth: 0,
    upload,
    isRequestFailure: true,
  };
}

/** The name and the password are in headers, because proxies log URLs. */
function buildHeaders(name, password) {
  const token = getElement("token").value.trim();
  if (/[^ -~]/.test(token)) throw new RequestError("the token is wrong", { needsToken: true });
  const headers = { "X-File-Name": encodeURIComponent(name.toWellFormed()) };
  if (token) headers.Authorization = `Bearer ${token}`;
  if (password) headers["X-Password"] = encodeURIComponent(password);
  return headers;
}

async function buildResponseError(response, hasToken) {
  if (response.status === 401) {
    const message = hasToken ? "the token is wrong" : "this service needs a token";
    return new RequestError(message, { needsToken: true });
  }
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? translateMessage(detail) : `the service returned status ${response.status}`;
  return new RequestError(message, { stopsBatch: response.status === 403 || response.status >= 500 });
}

/** Send an upload to a route under /v1/, and return the successful response or throw a RequestError. */
async function postUpload(route, { name, file, input, password }, query, signal) {
  if (file.size > MAX_UPLOAD_SIZE) {
    throw new RequestError(`larger than the limit of ${formatCount(MAX_UPLOAD_SIZE, "byte")} (the service's --max-upload)`);
  }
  const headers = buildHeaders(name, password);
  const body = await file.arrayBuffer().catch(() => {
    throw new RequestError("the browser cannot read it: it is a directory, or has changed");
  });
  const url = `v1/${route}?${new URLSearchParams({ input, ...query })}`;
  const response = await fetch(url, { method: "POST", body, headers, signal }).catch(() => {
    throw new RequestError("the service cannot be reached", { stopsBatch: true });
  });
  if (!response.ok) throw await buildResponseError(response, "Authorization" in headers);
  return response;
}

async function fetchRowTree(upload, signal) {
  const response = await postUpload("results", upload, {}, signal);
  return buildRowTree(await response.json(), upload);
}

/** Fetch the details and the bytes of the sample in `row`. */
async function fetchDetails(row, signal) {
  const query = { sha256: row.sha256 };
  const detailsResponse = await postUpload("member", row.upload, query, signal);
  const details = await detailsResponse.json();
  for (const field of NAME_DEPENDENT_FIELDS) details[field] = row[field];
  const bytesResponse = await postUpload("bytes", row.upload, query, signal);
  return { details, sampleBytes: new Uint8Array(await bytesResponse.arrayBuffer()) };
}
