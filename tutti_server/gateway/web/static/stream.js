// One run of audio to /v1/stream, carried through dropped connections and restarted servers.

import { clock } from "./format.js";
import { explainRefusal, openSocket } from "./server.js";
import { Tape } from "./tape.js";

const SAMPLE_BYTES = 2;
const MESSAGE_SAMPLES = 16_000;
const GIVE_UP_MS = 300_000;
// A browser cannot ping, and may take minutes to notice a dead connection.
const SILENCE_MS = 20_000;
const CLOSE_AND_GIVE_UP = 1000;
const CLOSE_AND_RESUME = 4000;

/**
 * `onEvent` gets the protocol's events, with times and segment numbers that run on across sessions.
 * A final gains `delayS`, from the end of speech, and `ready` gains `fresh` when the session is a new one.
 * `{type: "reconnecting"}` marks an outage. `askForKey` resolves to whether a key was given.
 */
export class Stream {
  #settings;
  #tape = new Tape();
  #socket = null;
  #session = null;
  #hangUp = null;
  #ended = false;
  #cancelled = false;
  #accepted = false;
  #failures = 0;
  #servedAtMs = 0;
  #settledS = 0;
  #nextSegment = 0;
  #speechEndsMs = new Map();

  /** `settings` has `sampleRate`, `options` (name-value pairs), `onEvent` and `askForKey`. */
  constructor(settings) {
    this.#settings = settings;
  }

  get writtenS() {
    return this.#tape.end / this.#settings.sampleRate;
  }

  /** No final is owed for audio before this time. */
  get settledS() {
    return this.#settledS;
  }

  /** Take mono audio as an Int16Array. It is sent as fast as the server's window allows. */
  write(samples) {
    this.#tape.append(samples);
    this.#send();
  }

  end() {
    this.#ended = true;
    this.#send();
  }

  cancel() {
    this.#cancelled = true;
    this.#hangUp?.(CLOSE_AND_GIVE_UP, "done");
  }

  /** Resolves after the last final, or once cancelled. Throws an Error in plain words. */
  async run() {
    while (!this.#cancelled) {
      const outcome = await this.#connect();
      if (outcome instanceof Error) throw outcome;
      if (outcome === "done") return;
      if (this.#accepted) this.#settings.onEvent({ type: "reconnecting" });
      if (outcome === "refused") await this.#handleRefusal();
      if (this.#accepted && performance.now() - this.#servedAtMs > GIVE_UP_MS) {
        throw new Error(`The server was lost and did not come back. Audio after ${clock(this.#settledS)} was not transcribed.`);
      }
      // The jitter keeps a restarted server's clients from all returning at once.
      const waitMs = Math.min(2000, 100 * 2 ** this.#failures++) * (0.5 + Math.random() / 2);
      await new Promise((resolve) => setTimeout(resolve, waitMs));
    }
  }

  async #handleRefusal() {
    const refusal = await explainRefusal();
    if (this.#cancelled) return;
    if (this.#session?.token) {
      // A server that answers, yet twice will not take the session back, has lost it.
      if (refusal.code !== "offline" && ++this.#session.refusals > 1) this.#session = null;
    } else if (refusal.code === "unauthorized") {
      if (!(await this.#settings.askForKey())) throw refusal;
    } else if (!this.#accepted) {
      throw refusal;
    }
  }

  /** One connection. Resolves to "done", "dropped", "refused" or an Error. */
  #connect() {
    const { token, seq } = this.#session ?? {};
    const fresh = [["sample_rate", this.#settings.sampleRate], ["resumable", true], ...this.#settings.options];
    const socket = openSocket(new URLSearchParams(token ? { resume: token, seq } : fresh));
    return new Promise((resolve) => {
      let watchdog;
      const lost = () => this.#hangUp(CLOSE_AND_RESUME, this.#socket ? "dropped" : "refused");
      const watch = () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(lost, SILENCE_MS);
      };
      this.#hangUp = (code, outcome) => {
        clearTimeout(watchdog);
        this.#socket = this.#hangUp = socket.onmessage = socket.onclose = null;
        socket.close(code);
        resolve(outcome);
      };
      socket.onclose = lost;
      socket.onmessage = ({ data }) => {
        watch();
        this.#receive(JSON.parse(data), socket);
      };
      watch();
    });
  }

  #receive(event, socket) {
    if (event.type === "ready") this.#begin(event, socket);
    else if (event.type === "done") this.#hangUp(CLOSE_AND_GIVE_UP, "done");
    else if (event.fatal) this.#fail(event);
    else this.#follow(event);
  }

  #begin(ready, socket) {
    const fresh = !this.#session;
    if (fresh) {
      const origin = this.#sampleAt(this.#settledS);
      const originS = origin / this.#settings.sampleRate;
      this.#session = { origin, originS, firstSegment: this.#nextSegment, acked: origin, seq: 0 };
      this.#speechEndsMs.clear();
    }
    Object.assign(this.#session, {
      token: ready.resume_token,
      window: Math.floor(ready.window_bytes / SAMPLE_BYTES),
      sent: this.#session.origin + ready.received_bytes / SAMPLE_BYTES,
      endSent: ready.received_controls > 0,
      refusals: 0,
    });
    if (!this.#accepted) this.#servedAtMs = performance.now();
    this.#accepted = true;
    this.#socket = socket;
    this.#settings.onEvent({ ...ready, fresh });
    this.#send();
  }

  #fail({ code, message }) {
    this.#session = null;
    if (code !== "draining" && code !== "resume_failed") {
      const lead = code === "bad_option" ? "The server refused an option" : "The server ended the session";
      this.#hangUp(CLOSE_AND_GIVE_UP, new Error(`${lead}: ${message}`));
    } else {
      // Times are rounded to milliseconds.
      const complete = this.#ended && this.writtenS - this.#settledS < 0.002;
      this.#hangUp(CLOSE_AND_GIVE_UP, complete ? "done" : "dropped");
    }
  }

  #follow(wire) {
    const session = this.#session;
    const event = shifted(wire, session);
    session.seq = event.seq ?? session.seq;
    this.#failures = 0;
    this.#servedAtMs = performance.now();
    if (event.type === "ack") {
      session.acked = Math.max(session.acked, session.origin + Math.floor(event.bytes / SAMPLE_BYTES));
      this.#settle(event.settled);
      this.#send();
    } else if (event.type === "speech_end") {
      this.#speechEndsMs.set(event.segment, this.#tape.heardAtMs(this.#sampleAt(event.time), this.#settings.sampleRate));
    } else if (event.type === "final" || (event.type === "error" && "segment" in event)) {
      event.delayS = (performance.now() - this.#speechEndsMs.get(event.segment)) / 1000;
      this.#speechEndsMs.delete(event.segment);
      this.#nextSegment = event.segment + 1;
      this.#settle(event.end);
    }
    this.#settings.onEvent(event);
  }

  #settle(timeS) {
    this.#settledS = Math.max(this.#settledS, timeS);
    this.#tape.forgetBefore(Math.min(this.#sampleAt(this.#settledS), this.#session.acked));
  }

  #sampleAt(timeS) {
    return Math.min(this.#tape.end, Math.round(timeS * this.#settings.sampleRate));
  }

  #send() {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    const session = this.#session;
    const limit = Math.min(this.#tape.end, session.acked + session.window);
    while (session.sent < limit) {
      const samples = this.#tape.read(session.sent, Math.min(MESSAGE_SAMPLES, limit - session.sent));
      this.#socket.send(samples);
      session.sent += samples.length;
    }
    if (this.#ended && session.sent === this.#tape.end && !session.endSent) {
      session.endSent = true;
      this.#socket.send(JSON.stringify({ type: "end" }));
    }
  }
}

/** A session's event or word, on the source's clock and with the source's segment number. */
function shifted(wire, session) {
  const event = { ...wire };
  for (const name of ["time", "start", "end", "settled"]) if (name in event) event[name] += session.originS;
  if ("segment" in event) event.segment += session.firstSegment;
  if (event.words) event.words = event.words.map((word) => shifted(word, session));
  return event;
}
