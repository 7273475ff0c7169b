// Opens a browser's WebSocket. A browser hides why a handshake was refused, so the HTTP routes are asked.

import { TuttiError, refusal, unreachable } from "./errors.js";

const CLOSE_TO_RESUME = 4000;
const TIMEOUT_MS = 5000;
const SUBPROTOCOL = /^[\w!#$%&'*+.^`|~-]+$/;

/** @type {import("./server.js").Dial} */
export function dial(root, url, secret) {
  if (secret && !SUBPROTOCOL.test(secret)) {
    throw new TuttiError("bad_option", "a browser cannot send this key; give it a token from /v1/tokens");
  }
  const socket = new WebSocket(url, secret ? ["bearer", secret] : []);
  return { socket, drop: () => socket.close(CLOSE_TO_RESUME), explain: () => explain(root, secret) };
}

/** @type {(root: string, secret: string) => Promise<TuttiError>} */
async function explain(root, secret) {
  /** @type {(path: string, more?: RequestInit) => Promise<Response>} */
  const ask = (path, more) => fetch(root + path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...more });
  /** @type {(causes: string) => TuttiError} */
  const refused = (causes) => new TuttiError("refused", `${root} refused the stream; ${causes}`);
  try {
    const status = await ask("/v1/status", { headers: secret ? { Authorization: `Bearer ${secret}` } : {} });
    // A token that can only open streams gets 403 here, and is not at fault.
    if (status.status === 401 || (status.status === 403 && !secret)) return refusal(root, status.status, await status.json());
    const { state, full } = await (await ask("/readyz")).json();
    if (state === "ready" && !full) return refused("its key may be at its limit of sessions, or a proxy may block WebSockets");
    return refusal(root, 503, { code: full ? "overloaded" : state, message: `it is ${full ? "full" : state}; try again shortly` });
  } catch {
    // That an answer came is all that a page may learn from a server that does not allow its origin.
    const answer = await ask("/healthz", { mode: "no-cors" }).catch(() => null);
    if (answer?.type !== "opaque") return unreachable(root);
    return refused(`check the token, and start the server with --allow-origin ${globalThis.origin}`);
  }
}
