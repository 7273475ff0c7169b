// The server's HTTP routes, the token that opens them, and why it would refuse a stream.

// Relative to this file, so that a proxy may add a path prefix.
export const ROOT = new URL("../", import.meta.url);
const TOKEN_TTL_S = 3600;
const TIMEOUT_MS = 10_000;

const REASONS = {
  offline: "The server cannot be reached. Check your network, and that it is running.",
  unauthorized: "This server needs a key.",
  warming: "The server is still loading its model. Try again in a moment.",
  draining: "The server is shutting down. Try again in a moment.",
  unhealthy: "The server's model has stopped answering. Its log has the details.",
  full: "The server is full. Try again when another session has ended.",
  refused: "The server refused the stream. Your key may be at its limit of sessions, or a proxy may block WebSockets.",
};

/** Why the server will not serve: a `code`, and a `message` in plain words. */
export class Refusal extends Error {
  constructor(code, message = REASONS[code]) {
    super(message);
    this.code = code;
  }
}

let token = null;

/** The header that opens the routes, if there is a token. */
export const authorization = (bearer = token) => (bearer ? { Authorization: `Bearer ${bearer}` } : {});

async function request(path, { method = "GET", bearer } = {}) {
  try {
    const response = await fetch(new URL(path, ROOT), {
      method,
      headers: authorization(bearer),
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    return { status: response.status, body: await response.json() };
  } catch {
    // No answer, or a proxy's error page.
    throw new Refusal("offline");
  }
}

function bodyOf({ status, body }) {
  if (status === 200) return body;
  if (status === 401) throw new Refusal("unauthorized");
  throw body?.code ? new Refusal(body.code, body.message) : new Refusal("offline");
}

/** The body of /v1/status. Throws a Refusal. */
export const fetchStatus = async () => bodyOf(await request("v1/status"));

/** Hold a token for `secret`, which is a key or itself a token. Throws a Refusal. */
export async function signIn(secret) {
  const made = await request(`v1/tokens?ttl_s=${TOKEN_TTL_S}`, { method: "POST", bearer: secret });
  if (made.status === 401 || made.status === 403) {
    // What opens the status but cannot make tokens is a token.
    bodyOf(await request("v1/status", { bearer: secret }));
    token = secret;
  } else {
    token = bodyOf(made).token;
  }
}

export function openSocket(query) {
  const url = new URL(`v1/stream?${query}`, ROOT);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, token && !query.has("resume") ? ["bearer", token] : []);
}

/** A browser cannot read a refused handshake, so ask the routes that it can read. */
export async function explainRefusal() {
  try {
    await fetchStatus();
    const { state, full } = (await request("readyz")).body;
    if (state in REASONS) return new Refusal(state);
    return new Refusal(full ? "full" : "refused");
  } catch (refusal) {
    return refusal;
  }
}
