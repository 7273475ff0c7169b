// Opens one WebSocket to a server, and turns each way that this can fail into a TuttiError.

import { TuttiError, refusal, unreachable } from "./errors.js";
import { Signal } from "./signal.js";

/**
 * @typedef {Record<string, any>} Wire An event as the server sent it.
 * @typedef {object} Dialled
 * @property {WebSocket | import("ws").WebSocket} socket
 * @property {() => void} drop Cuts the connection, and leaves the session to be resumed.
 * @property {() => Promise<TuttiError>} explain Says why the handshake failed.
 * @typedef {(root: string, url: string, secret: string) => Dialled} Dial
 */

const DEFAULT_URL = "ws://127.0.0.1:8000";
const OPEN_TIMEOUT_MS = 20_000;
/** Proxies refuse long URLs, so hints that take more go in a message. */
const URL_HINT_CHARS = 2000;

/** @type {(dial: Dial, ...rest: Parameters<typeof import("tutti-asr").usage>) => Promise<import("tutti-asr").Usage>} */
export async function readUsage(dial, url, { token, since, until, ...others } = {}) {
  const [unknown] = Object.keys(others);
  if (unknown) throw new TuttiError("bad_option", `unknown option ${unknown}; use token, since and until`);
  return new Server(dial, url, token, AbortSignal.timeout(OPEN_TIMEOUT_MS)).usage({ since, until });
}

export class Server {
  #dial;
  #token;
  #signal;
  #query;

  /**
   * @param {Dial} dial
   * @param {string | URL | undefined} address As a user types it.
   * @param {import("tutti-asr").Options["token"]} token
   * @param {AbortSignal} signal Gives up whichever connection is open.
   */
  constructor(dial, address, token, signal) {
    const url = parse(String(address ?? DEFAULT_URL).trim());
    /** Its HTTP address, which is safe to show: it has no query. */
    this.root = url.origin.replace(/^ws/, "http") + url.pathname.replace(/(\/v1(\/stream)?)?\/*$/, "");
    this.#query = url.searchParams;
    this.#dial = dial;
    this.#token = token;
    this.#signal = signal;
  }

  /**
   * Start a session. An option that is null has the server's default.
   * @param {import("tutti-asr").SessionOptions & {resumable?: boolean}} options
   */
  async open(options) {
    const query = new URLSearchParams(this.#query);
    for (const [name, value] of Object.entries(options)) {
      // Above all, a key under a wrong name must not end up in a URL.
      if (/[^a-z_]|key|secret/.test(name)) {
        throw new TuttiError("bad_option", `unknown option ${name}; options are in snake_case, and a key goes in \`token\``);
      }
      if (value !== undefined) query.delete(name);
      for (const each of [value ?? []].flat()) query.append(name, String(each));
    }
    const hint = query.getAll("hint");
    const long = String(new URLSearchParams(hint.map((each) => ["hint", each]))).length > URL_HINT_CHARS;
    if (long) query.delete("hint");
    const connection = await this.#connect(query, await this.#secret());
    if (long) await connection.begin({ hint });
    return connection;
  }

  /** @type {(token: string, seq: number) => Promise<Connection>} */
  resume(token, seq) {
    return this.#connect(new URLSearchParams({ resume: token, seq: String(seq) }), "");
  }

  /** @param {{since?: string, until?: string}} days */
  async usage(days) {
    const query = new URLSearchParams(Object.entries(days).filter(([, day]) => day));
    const secret = await this.#secret();
    const headers = secret ? { Authorization: `Bearer ${secret}` } : undefined;
    const answer = await fetch(`${this.root}/v1/usage?${query}`, { headers, cache: "no-store", signal: this.#signal }).catch(() => {
      throw unreachable(this.root);
    });
    const body = await answer.json().catch(() => null);
    if (!answer.ok) throw refusal(this.root, answer.status, body, Number(answer.headers.get("retry-after")) || undefined, "request");
    if (!body?.days) throw foreign(this.root);
    return body;
  }

  async #secret() {
    let secret;
    try {
      secret = (typeof this.#token === "function" ? await this.#token() : this.#token) ?? "";
    } catch (cause) {
      if (cause instanceof TuttiError) throw cause;
      // The outage that hit the session may have hit the source of tokens too, so this is retried like it.
      throw new TuttiError("unreachable", `no token could be fetched: ${cause}`, { cause });
    }
    if (typeof secret !== "string" || /[^ -~]/.test(secret.trim())) {
      throw new TuttiError("bad_option", "the token is not a string of plain characters; give the `token` of /v1/tokens' answer");
    }
    return secret.trim();
  }

  /** @type {(query: URLSearchParams, secret: string) => Promise<Connection>} */
  async #connect(query, secret) {
    this.#signal.throwIfAborted();
    const url = `${this.root.replace(/^http/, "ws")}/v1/stream?${query}`;
    const dialled = this.#dial(this.root, url, secret);
    const connection = new Connection(this.root, dialled, this.#signal);
    const ready = await connection.next(OPEN_TIMEOUT_MS);
    this.#signal.throwIfAborted();
    if (!ready) throw await dialled.explain();
    if (ready.type !== "ready") throw connection.fail(foreign(this.root));
    connection.ready = ready;
    return connection;
  }
}

export class Connection {
  /** @type {Wire} */
  ready = {};
  #root;
  #dialled;
  /** @type {unknown[]} */
  #messages = [];
  #changed = new Signal();
  #closed = false;
  #forget;

  /**
   * @param {string} root
   * @param {Dialled} dialled
   * @param {AbortSignal} signal
   */
  constructor(root, dialled, signal) {
    this.#root = root;
    this.#dialled = dialled;
    const close = () => this.close();
    signal.addEventListener("abort", close);
    this.#forget = () => signal.removeEventListener("abort", close);
    dialled.socket.onclose = () => this.#stop();
    dialled.socket.onmessage = (/** @type {{data: unknown}} */ { data }) => {
      this.#messages.push(data);
      this.#changed.notify();
    };
  }

  /** @param {string | Uint8Array<ArrayBuffer>} message */
  send(message) {
    if (this.#dialled.socket.readyState === this.#dialled.socket.OPEN) this.#dialled.socket.send(message);
  }

  /**
   * The next event, or null once the connection is lost or `timeoutMs` has passed. Throws a fatal error.
   * @type {(timeoutMs?: number) => Promise<Wire | null>}
   */
  async next(timeoutMs) {
    const timer = timeoutMs && setTimeout(() => this.drop(), timeoutMs);
    await this.#changed.until(() => this.#messages.length || this.#closed);
    clearTimeout(timer);
    if (!this.#messages.length) return null;
    let event;
    try {
      event = JSON.parse(String(this.#messages.shift()));
    } catch {
      // It has no type then.
    }
    if (!event?.type) throw this.fail(foreign(this.#root));
    if (event.fatal) throw this.fail(new TuttiError(event.code, event.message));
    return event;
  }

  /**
   * Set options before any audio, and make `ready` read as if they had been in the URL.
   * @param {import("tutti-asr").Changes} changes
   */
  async begin(changes) {
    this.send(JSON.stringify({ ...changes, type: "configure" }));
    const answer = await this.next(OPEN_TIMEOUT_MS);
    if (!answer) throw unreachable(this.#root, "the connection was lost");
    if (answer.type !== "configured") throw this.fail(new TuttiError(answer.code ?? answer.type, answer.message ?? "the server is shutting down"));
    this.ready = { ...this.ready, ...answer, type: "ready", received_controls: 1 };
  }

  /** @param {TuttiError} error */
  fail(error) {
    this.close();
    return error;
  }

  /** Give the session up. */
  close() {
    this.#dialled.socket.close(1000);
    this.#stop();
  }

  /** Cut the connection, and leave the session to be resumed. */
  drop() {
    this.#dialled.drop();
    this.#stop();
  }

  #stop() {
    this.#closed = true;
    this.#dialled.socket.onmessage = null;
    this.#forget();
    this.#changed.notify();
  }
}

/** @param {string} root */
const foreign = (root) => new TuttiError("bad_message", `${root} does not speak Tutti's protocol; check the URL`);

/** @param {string} address */
function parse(address) {
  const invalid = new TuttiError("bad_option", `the URL is not valid; write it as ${DEFAULT_URL}`);
  let url;
  try {
    // In a page, a path names the page's own server.
    if (address.includes("://") || /^[./]/.test(address)) url = new URL(address, globalThis.location?.href);
    else url = new URL(`ws://${address.replace(/^[^:/?]+(?=$|[/?])/, "$&:8000")}`);
  } catch {
    throw invalid;
  }
  if (!/^(ws|http)s?:$/.test(url.protocol)) throw invalid;
  if (url.username) throw new TuttiError("bad_option", "the URL holds a user name or a password; give the server's key as `token`");
  return url;
}
