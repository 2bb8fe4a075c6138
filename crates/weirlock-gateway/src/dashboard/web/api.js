// The token, and calls to the API that openapi.json describes.

const TOKEN_KEY = "weirlock-token";
const TIMEOUT_MS = 15_000;

/** Fires "unauthorized" when the server turns the current token down, and "posted" after a POST. */
export const session = new EventTarget();

/** A failed call. `status` is 0 if no usable answer came. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let token = null;
try {
  token = sessionStorage.getItem(TOKEN_KEY);
} catch {
  // Storage is blocked, so a token lasts until the page is reloaded.
}

export const hasToken = () => Boolean(token);

export function setToken(value) {
  token = value;
  try {
    if (value) sessionStorage.setItem(TOKEN_KEY, value);
    else sessionStorage.removeItem(TOKEN_KEY);
  } catch {
    // As above.
  }
}

/** Moves a token out of the address bar, where others could read it. Says if there was one. */
export function takeTokenFromAddress() {
  const found = /^#token=(.*)$/.exec(location.hash)?.[1];
  if (found === undefined) return false;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    setToken(decodeURIComponent(found));
  } catch {
    setToken(found);
  }
  return true;
}

export function get(name, query, signal) {
  return call(query ? `${name}?${new URLSearchParams(query)}` : name, { signal });
}

/** Saves the answer as a file. A plain link couldn't carry the token. */
export async function download(name, query, filename) {
  const file = await call(`${name}?${new URLSearchParams(query)}`, { isFile: true });
  const link = Object.assign(document.createElement("a"), { download: filename });
  link.href = URL.createObjectURL(file);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), TIMEOUT_MS);
}

export async function post(name, body) {
  const headers = { "content-type": "application/json" };
  const answer = await call(name, { method: "POST", headers, body: JSON.stringify(body) });
  session.dispatchEvent(new Event("posted"));
  return answer;
}

async function call(path, options) {
  const sent = token;
  try {
    // `fetch` throws on text that can't be in a header, which would pass for a network failure.
    if (!/^[ -~]+$/.test(sent ?? "")) throw new ApiError(401, "that is not a token");
    return await exchange(path, sent, options);
  } catch (error) {
    if (error.status === 401 && sent === token) session.dispatchEvent(new Event("unauthorized"));
    throw error;
  }
}

async function exchange(path, bearer, { headers, signal, isFile, ...options }) {
  const timeout = AbortSignal.timeout(isFile ? 10 * TIMEOUT_MS : TIMEOUT_MS);
  const response = await fetch(`api/${path}`, {
    ...options,
    headers: { ...headers, authorization: `Bearer ${bearer}` },
    signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    cache: "no-store",
  }).catch(() => null);
  const body = await response?.[isFile && response.ok ? "blob" : "json"]().catch(() => null);
  if (response?.ok && body) return body;
  if (body?.detail || response?.status === 401) {
    throw new ApiError(response.status, body?.detail ?? "the token is wrong");
  }
  const status = response && !response.ok ? ` (status ${response.status})` : "";
  throw new ApiError(0, `the dashboard’s server isn’t answering${status}`);
}
