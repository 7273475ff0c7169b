// One session with a server, kept alive through dropped connections and restarts. index.d.ts describes it.

import { TuttiError } from "./errors.js";
import { Ledger } from "./ledger.js";
import { Server } from "./server.js";
import { Signal } from "./signal.js";

/** @import { Changes, Event, Microphone, Options, Ready } from "tutti-asr" */
/** @import { Connection, Dial, Wire } from "./server.js" */

const RECONNECT_S = 60;
/** A browser cannot ping, and may take minutes to notice a dead connection. */
const SILENCE_MS = 20_000;
/** With this many events unread, partials and acks are left out. */
const BEHIND_EVENTS = 1000;
const MAX_UNREAD_EVENTS = 100_000;
const MAX_WAITING_CONTROLS = 1000;
const MAX_CONFIGURE_CHARS = 250_000;
const MAX_CONFIGURE_VALUES = 5000;
/** A sender that never awaits is refused when the replay buffer holds this many times its size. */
const MAX_FULLNESS = 4;
const FIRST_BACKOFF_S = 0.05;
const LONGEST_BACKOFF_S = 2;
const SESSION_GONE = ["resume_failed", "draining"];
const PASSING = [...SESSION_GONE, "unreachable", "refused", "overloaded", "key_limit", "warming", "unhealthy"];
/** @type {Record<string, string>} */
const ARRAY_TYPES = { pcm_s16le: "Int16Array", pcm_f32le: "Float32Array" };

export class Session {
  ready = /** @type {Ready} */ ({});
  resumes = 0;
  restarts = 0;
  #server;
  #options;
  #reconnectS;
  #onconnection;
  #ledger = /** @type {Ledger} */ ({});
  /** @type {Connection | null} */
  #connection = null;
  /** @type {Microphone | undefined} */
  #microphone;
  /** @type {Wire[]} */
  #events = [];
  #changed = new Signal();
  /** Aborted once the session is over, in whichever way. */
  #life = new AbortController();
  /** @type {unknown} */
  #failure = null;
  #ended = false;
  #outageS = 0;
  #backoffS = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #watchdog;

  /**
   * @param {Dial} dial
   * @param {string | URL | undefined} url
   * @param {Options} options
   */
  constructor(dial, url, { token, reconnect_s = RECONNECT_S, onconnection, signal, ...options }) {
    this.#server = new Server(dial, url, token, this.#life.signal);
    this.#options = { resumable: reconnect_s > 0, ...options };
    this.#reconnectS = reconnect_s;
    this.#onconnection = onconnection;
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => this.close(), { signal: this.#life.signal });
  }

  /** @param {Microphone} [microphone] Its audio is sent, and the session ends with it. */
  async open(microphone) {
    const connection = await this.#server.open(this.#options);
    // The rest is the client's own business, and the resume token must not reach a user's log.
    const shown = Object.entries(connection.ready).filter(([name]) => !/^(resume_|received_|seq$)/.test(name));
    this.ready = /** @type {Ready} */ (Object.fromEntries(shown));
    this.#events.push(this.ready);
    this.#ledger = new Ledger(connection.ready);
    this.#microphone = microphone;
    const fail = (/** @type {unknown} */ error) => this.#fail(error);
    this.#run(connection).catch(fail);
    if (microphone) this.#hear(microphone).catch(fail);
    return this;
  }

  /** @param {ArrayBuffer | ArrayBufferView} audio */
  async send(audio) {
    this.#addAudio(audio);
    await this.#until(() => this.#ledger.fullness < 1);
    if (this.#failure) throw this.#failure;
  }

  finalize() {
    return this.#control({ type: "finalize" });
  }

  /** @param {Changes} changes */
  async configure(changes) {
    // The server would not count such a message, and so could not say where to resume.
    if (JSON.stringify(changes).length > MAX_CONFIGURE_CHARS || Object.values(changes).flat(Infinity).length > MAX_CONFIGURE_VALUES) {
      throw new TuttiError("bad_option", "these options are too long for one message; send fewer hints");
    }
    await this.#control({ ...changes, type: "configure" });
  }

  async end() {
    if (this.#microphone) this.#microphone.stop();
    else if (!this.#ended) this.#addControl({ type: "end" });
  }

  close() {
    clearTimeout(this.#watchdog);
    this.#microphone?.stop();
    this.#life.abort();
    this.#changed.notify();
  }

  async *[Symbol.asyncIterator]() {
    for (;;) {
      await this.#until(() => this.#events.length);
      const event = this.#events.shift();
      if (!event) break;
      yield /** @type {Event} */ (event);
    }
    if (this.#failure) throw this.#failure;
  }

  get #over() {
    return this.#life.signal.aborted;
  }

  /** @param {() => unknown} condition */
  #until(condition) {
    return this.#changed.until(() => this.#over || condition());
  }

  /** @param {unknown} error */
  #fail(error) {
    if (!this.#over) this.#failure = error;
    this.close();
  }

  #checkOpen() {
    if (this.#failure) throw this.#failure;
    if (this.#ended || this.#over) throw new TuttiError("after_end", "the session has ended; open another for more audio");
  }

  /** @param {ArrayBuffer | ArrayBufferView} audio */
  #addAudio(audio) {
    this.#checkOpen();
    if (this.#ledger.fullness > MAX_FULLNESS) throw new TuttiError("limit", "too much audio waits for the server; await each send()");
    this.#ledger.addAudio(bytesOf(audio, this.ready.encoding));
    this.#transmit();
  }

  /** @param {Wire} message */
  #addControl(message) {
    this.#checkOpen();
    this.#ended = message.type === "end";
    this.#ledger.addControl(JSON.parse(JSON.stringify(message)));
    this.#transmit();
  }

  /** @param {Wire} message */
  async #control(message) {
    this.#addControl(message);
    await this.#until(() => this.#ledger.waitingControls < MAX_WAITING_CONTROLS);
  }

  /** @param {Microphone} microphone */
  async #hear(microphone) {
    for await (const samples of microphone) this.#addAudio(samples);
    this.#addControl({ type: "end" });
  }

  #transmit() {
    const connection = this.#connection;
    if (!connection || this.#over) return;
    for (let message; (message = this.#ledger.nextMessage()); ) connection.send(message);
    if (this.#reconnectS > 0 && this.#ledger.awaitsAnswer) this.#watchdog ??= setTimeout(() => connection.drop(), SILENCE_MS);
  }

  #stopWatchdog() {
    clearTimeout(this.#watchdog);
    this.#watchdog = undefined;
  }

  /** @param {Connection} connection */
  async #run(connection) {
    for (let loss; (loss = await this.#converse(connection)) && !this.#over; ) {
      if (this.#reconnectS <= 0) throw loss;
      this.#onconnection?.(false);
      connection = await this.#reconnect(loss);
      this.#onconnection?.(true);
    }
    this.close();
  }

  /**
   * Use the connection until `done`, or return what ended it if another may go on.
   * @param {Connection} connection
   */
  async #converse(connection) {
    this.#connection = connection;
    try {
      this.#transmit();
      for (let wire; (wire = await connection.next()); ) {
        this.#stopWatchdog();
        const event = this.#ledger.take(wire);
        if (event) this.#deliver(event);
        this.#changed.notify();
        if (wire.type === "done") return null;
        this.#transmit();
      }
      return new TuttiError("unreachable", `the connection to ${this.#server.root} was lost`);
    } catch (error) {
      if (error instanceof TuttiError && SESSION_GONE.includes(error.code)) return error;
      throw error;
    } finally {
      this.#connection = null;
      this.#stopWatchdog();
    }
  }

  /** @param {Wire} event */
  #deliver(event) {
    if (event.type === "draining" && this.#reconnectS > 0) return;
    // Only news ends an outage: a server that dies on the same audio each time is not tried for ever.
    this.#outageS = this.#backoffS = 0;
    if (this.#events.length >= MAX_UNREAD_EVENTS) {
      throw new TuttiError("limit", `${MAX_UNREAD_EVENTS} events are unread; read them while you send`);
    }
    if (this.#events.length < BEHIND_EVENTS || !["ack", "partial"].includes(event.type)) this.#events.push(event);
  }

  /** @param {TuttiError} loss */
  async #reconnect(loss) {
    const sinceS = performance.now() / 1000 - this.#outageS;
    const leftS = () => sinceS + this.#reconnectS - performance.now() / 1000;
    while (leftS() > 0) {
      if (SESSION_GONE.includes(loss.code)) this.#ledger.resumeToken = null;
      if (!this.#ledger.resumeToken && !this.#ledger.bytesPerSecond) {
        throw new TuttiError(loss.code, `${loss.message}; ${this.ready.encoding} audio cannot move to a new session`);
      }
      // The jitter keeps the clients of one lost server from coming back as one.
      await this.#sleep(Math.min((loss.retry_after_s ?? 0) + this.#backoffS * (0.5 + Math.random() / 2), leftS()));
      this.#backoffS = Math.min(2 * this.#backoffS || FIRST_BACKOFF_S, LONGEST_BACKOFF_S);
      const { resumeToken } = this.#ledger;
      try {
        const connection = await (resumeToken ? this.#resume(resumeToken) : this.#restart());
        this.#outageS = performance.now() / 1000 - sinceS;
        return connection;
      } catch (error) {
        // A resume needs no key, so that answer is to a browser's question of why it failed.
        if (!(error instanceof TuttiError && (PASSING.includes(error.code) || (resumeToken && error.code === "unauthorized")))) throw error;
        loss = error;
      }
    }
    throw new TuttiError("unreachable", `gave up after ${this.#reconnectS} s without a server: ${loss.message}`, { cause: loss });
  }

  /** @param {string} token */
  async #resume(token) {
    const connection = await this.#server.resume(token, this.#ledger.seq);
    this.#ledger.resumed(connection.ready);
    this.resumes++;
    return connection;
  }

  async #restart() {
    const connection = await this.#server.open(this.#options);
    this.#ledger.restarted(connection.ready);
    this.restarts++;
    return connection;
  }

  /** @param {number} seconds */
  async #sleep(seconds) {
    let due = false;
    const timer = setTimeout(() => {
      due = true;
      this.#changed.notify();
    }, seconds * 1000);
    await this.#until(() => due);
    clearTimeout(timer);
  }
}

/**
 * Throws for what would reach the model as noise.
 * @type {(audio: unknown, encoding: string) => Uint8Array}
 */
function bytesOf(audio, encoding) {
  const kind = Object.prototype.toString.call(audio).slice("[object ".length, -1);
  if (kind === "ArrayBuffer") return new Uint8Array(/** @type {ArrayBuffer} */ (audio));
  if (!ArrayBuffer.isView(audio)) {
    throw new TuttiError("bad_audio", `audio is an ArrayBuffer or a typed array, not ${kind}; for a Blob, send its arrayBuffer()`);
  }
  if (!["Uint8Array", "DataView", ARRAY_TYPES[encoding]].includes(kind)) {
    throw new TuttiError("bad_audio", `${kind} is not ${encoding}; send Int16Array as pcm_s16le, or Float32Array as pcm_f32le`);
  }
  return new Uint8Array(audio.buffer, audio.byteOffset, audio.byteLength);
}
