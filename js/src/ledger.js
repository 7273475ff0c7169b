// What a session has sent and received, across connections and servers. It has no I/O and no clock.
// Bytes, times and segment numbers are the user's, which run on when the server's start again from 0.

import { ReplayBuffer } from "./buffer.js";

/** @import { Wire } from "./server.js" */
/**
 * @typedef {object} Control
 * @property {number} at The count of audio bytes before it.
 * @property {Wire} message
 * @property {boolean} [restoring] It restores a lost session's state, so its answer is not the user's.
 */

/** The audio that is kept to be sent again; well above the longest segment, which must fit. */
const BUFFER_S = 180;
const CONTAINER_BUFFER_BYTES = 16 << 20;
const MESSAGE_BYTES = 32 << 10;
/** @type {Record<string, number[]>} One silent sample of each encoding that has a fixed rate. */
const SILENCE = { pcm_s16le: [0, 0], pcm_f32le: [0, 0, 0, 0], mulaw: [0xff], alaw: [0xd5] };

/** What the user has been told of one channel. */
class Source {
  nextSegment = 0;
  endS = 0;
  /** The user's number for segment 0 of the server's present session. */
  firstSegment = 0;
  /** @type {Record<string, number>} */
  lastMarked = {};
  /** @type {Map<number, string>} */
  stable = new Map();
  nextTurn = 0;
  /** @type {Wire[]} The finals with text since the last `turn_end`. */
  openTurn = [];
  /** A new session cannot know the earlier voices, so its labels go on from those in use. */
  speakers = 0;
  firstSpeaker = 0;
}

export class Ledger {
  /** @type {string | null} */
  resumeToken = null;
  seq = 0;
  #turns;
  #silence;
  #frameBytes;
  /** @type {Map<number | undefined, Source>} */
  #sources = new Map();
  #audio = new ReplayBuffer();
  /** @type {Map<number, number> | null} Where each Opus packet starts and ends, as it must go in a message of its own. */
  #packets;
  /** @type {Control[]} Those not yet answered. */
  #controls = [];
  /** @type {Wire | null} What `configure` has changed before the audio that is kept. */
  #configured = null;
  /** @type {Control[]} The changes made within it. */
  #configures = [];
  #answeredControls = 0;
  #sentControls = 0;
  #originByte = 0;
  #sentBytes = 0;
  #ackedBytes = 0;
  #reportedBytes = 0;
  #windowBytes = 0;
  #originS = 0;
  #settledS = 0;
  #repeatedUntilS = 0;

  /** @param {Wire} ready */
  constructor(ready) {
    this.#turns = ready.turns;
    this.#packets = ready.encoding === "opus" ? new Map() : null;
    this.#silence = SILENCE[ready.encoding] ?? [];
    this.#frameBytes = this.#silence.length * ready.channels;
    /** 0 for a container or Opus, whose bytes have no fixed rate. */
    this.bytesPerSecond = this.#frameBytes * ready.sample_rate;
    for (let channel = 0; channel < ready.channels; channel++) this.#source(ready.split_channels ? channel : undefined);
    this.#begin(ready);
  }

  /** How full the replay buffer is; past 1, a sender should wait. */
  get fullness() {
    return (this.#audio.end - this.#audio.start) / (BUFFER_S * this.bytesPerSecond || CONTAINER_BUFFER_BYTES);
  }

  get waitingControls() {
    return this.#controls.length;
  }

  /** Whether a sound connection would soon bring an event. An ack follows each half second of audio. */
  get awaitsAnswer() {
    return this.#controls.length > 0 || this.#sentBytes - this.#ackedBytes > this.bytesPerSecond;
  }

  /** @param {Uint8Array} data */
  addAudio(data) {
    this.#packets?.set(this.#audio.end, this.#audio.end + data.length);
    this.#audio.append(data);
  }

  /** @param {Wire} message */
  addControl(message) {
    this.#controls.push({ at: this.#audio.end, message });
  }

  /** The next thing to send, if there is one and the window has room. */
  nextMessage() {
    const control = this.#controls[this.#sentControls - this.#answeredControls];
    const start = this.#sentBytes;
    if (control && control.at <= start) {
      this.#sentControls++;
      return JSON.stringify(control.message);
    }
    const stop = Math.min(control?.at ?? this.#audio.end, this.#ackedBytes + this.#windowBytes, start + MESSAGE_BYTES);
    if (stop <= start) return null;
    this.#sentBytes = this.#packets?.get(start) ?? stop;
    return this.#audio.view(start, this.#sentBytes);
  }

  /**
   * Go on from what the server's `ready` says that it has.
   * @param {Wire} ready
   */
  resumed(ready) {
    this.#windowBytes = ready.window_bytes;
    // Only a resumable session has these.
    this.resumeToken = ready.resume_token ?? null;
    this.#sentBytes = this.#originByte + (ready.received_bytes ?? 0);
    this.#sentControls = ready.received_controls ?? 0;
  }

  /**
   * Go on in a new session on the server, from the first audio that is still owed a final.
   * @param {Wire} ready
   */
  restarted(ready) {
    this.#repeatedUntilS = Math.max(this.#repeatedUntilS, this.#sentBytes / this.bytesPerSecond);
    this.#forgetBefore(this.#firstOwedByte());
    this.#originByte = this.#ackedBytes = this.#audio.start;
    this.#originS = this.#originByte / this.bytesPerSecond;
    for (const [channel, source] of this.#sources) {
      source.firstSegment = source.nextSegment;
      source.firstSpeaker = source.speakers;
      if (channel !== undefined) this.#mute(channel, this.#byteAt(source.endS));
    }
    this.#restore();
    this.#begin(ready);
  }

  /**
   * The server's event as the user should see it, or null if the user has had its news.
   * @type {(wire: Wire) => Wire | null}
   */
  take({ seq, ...event }) {
    this.seq = seq ?? this.seq;
    switch (event.type) {
      case "ack":
        return this.#ack(event);
      case "speech_start":
      case "speech_end":
        return this.#mark(event);
      case "partial":
        return this.#partial(event);
      case "final":
        return this.#answer(event);
      case "turn_end":
        return this.#turnEnd(event);
      case "relabel": {
        const { firstSpeaker } = this.#source(event.channel);
        const changes = event.changes.map((/** @type {number[]} */ [time, speaker]) => [this.#time(time), firstSpeaker + speaker]);
        return { ...event, changes };
      }
      case "finalized":
      case "configured":
        return this.#answered(event);
      case "error":
        if ("segment" in event) return this.#answer(event);
        if (event.code === "bad_option") return this.#answered(event);
    }
    return event;
  }

  /** @param {Wire} ready */
  #begin(ready) {
    this.resumed(ready);
    // Long hints have gone before, in a message of their own.
    this.#answeredControls = this.#sentControls;
    this.seq = ready.seq ?? 0;
  }

  /** Have the new session configured as the last one was, and go on with each open turn. */
  #restore() {
    const messages = this.#configured ? [this.#configured] : [];
    for (const [channel = null, { openTurn, firstSpeaker }] of this.#sources) {
      if (!openTurn.length) continue;
      const words = openTurn.flatMap(wordsOf).map((word) => moved(word, -this.#originS, -firstSpeaker));
      const span = moved({ start: openTurn[0].start, end: openTurn[openTurn.length - 1].end }, -this.#originS, 0);
      messages.push({ type: "configure", open_turn: { channel, ...span, words } });
    }
    const restoring = [...messages.map((message) => ({ at: this.#originByte, message })), ...this.#configures];
    this.#controls = [...restoring.map((each) => ({ ...each, restoring: true })), ...this.#controls.filter((each) => !each.restoring)];
  }

  /** @param {number} byte */
  #forgetBefore(byte) {
    this.#audio.forgetBefore(byte);
    for (const start of this.#packets?.keys() ?? []) {
      if (start >= byte) break;
      this.#packets?.delete(start);
    }
    while (this.#configures.length && this.#configures[0].at <= this.#audio.start) {
      this.#configured = { ...this.#configured, ...this.#configures.shift()?.message };
    }
  }

  /** @param {Wire} answer The answer to the oldest control. */
  #answered(answer) {
    const control = this.#controls.shift();
    this.#answeredControls++;
    if (!control || answer.type !== "configured") return answer;
    if (control.restoring) return null;
    this.#configures.push(control);
    this.#forgetBefore(this.#audio.start);
    return answer;
  }

  /** @param {Wire} wire */
  #turnEnd(wire) {
    const source = this.#source(wire.channel);
    const move = (/** @type {Wire} */ span) => moved(span, this.#originS, source.firstSpeaker);
    // After a move, the server has the translations of only the later finals.
    const translated = source.openTurn.some((final) => (final.translation ?? final.text) !== final.text);
    const whole = translated && { translation: source.openTurn.map((final) => final.translation).join(" ") };
    source.openTurn = [];
    return { ...move(wire), ...whole, turn: source.nextTurn++, time: this.#time(wire.time), words: wire.words.map(move) };
  }

  /**
   * Channels restart together, so one that is further on gets silence for what it has answered.
   * @type {(channel: number, stop: number) => void}
   */
  #mute(channel, stop) {
    const bytes = this.#audio.view(this.#audio.start, Math.max(this.#audio.start, stop));
    for (let at = channel * this.#silence.length; at < bytes.length; at += this.#frameBytes) bytes.set(this.#silence, at);
  }

  #firstOwedByte() {
    return this.#byteAt(Math.max(this.#settledS, Math.min(...[...this.#sources.values()].map(({ endS }) => endS))));
  }

  /** @param {number} time */
  #byteAt(time) {
    const frames = Math.round((time * this.bytesPerSecond) / this.#frameBytes);
    return Math.min(frames, Math.floor(this.#audio.end / this.#frameBytes)) * this.#frameBytes;
  }

  /** @param {number} time */
  #time(time) {
    return rounded(this.#originS + time);
  }

  /** @param {number | undefined} channel */
  #source(channel) {
    // A container says how many channels it has only after `ready`.
    const source = this.#sources.get(channel) ?? new Source();
    this.#sources.set(channel, source);
    return source;
  }

  /** @param {Wire} ack */
  #ack(ack) {
    const bytes = (this.#ackedBytes = this.#originByte + ack.bytes);
    this.#settledS = Math.max(this.#settledS, this.#time(ack.settled));
    this.#forgetBefore(this.#frameBytes ? Math.min(bytes - (bytes % this.#frameBytes), this.#firstOwedByte()) : bytes);
    if (bytes <= this.#reportedBytes) return null;
    this.#reportedBytes = bytes;
    return { ...ack, bytes, settled: this.#settledS };
  }

  /** @param {Wire} mark */
  #mark(mark) {
    const source = this.#source(mark.channel);
    const [segment, time] = [source.firstSegment + mark.segment, this.#time(mark.time)];
    if (segment <= (source.lastMarked[mark.type] ?? -1) && time <= this.#repeatedUntilS) return null;
    source.lastMarked[mark.type] = segment;
    return { ...mark, segment, time };
  }

  /** @param {Wire} partial */
  #partial(partial) {
    const source = this.#source(partial.channel);
    const segment = source.firstSegment + partial.segment;
    // A new session decodes the segment from its start, and has to catch up with what was called stable.
    if (!partial.stable.startsWith(source.stable.get(segment) ?? "")) return null;
    source.stable.set(segment, partial.stable);
    return { ...partial, segment, start: Math.max(this.#time(partial.start), source.endS), end: this.#time(partial.end) };
  }

  /** @param {Wire} wire A final, or the error that stands in for one. */
  #answer(wire) {
    const source = this.#source(wire.channel);
    /** @type {(span: Wire) => Wire} After a restart, a segment's first moment may reach into the muted end of the one before. */
    const timed = (span) => {
      const { start, end, ...rest } = moved(span, this.#originS, source.firstSpeaker);
      source.speakers = Math.max(source.speakers, (rest.speaker ?? -1) + 1);
      return { ...rest, start: Math.max(start, source.endS), end: Math.max(end, source.endS) };
    };
    const answer = timed({ ...wire, segment: source.firstSegment + wire.segment });
    if (wire.words) answer.words = wire.words.map(timed);
    source.stable.delete(answer.segment);
    source.nextSegment = answer.segment + 1;
    source.endS = answer.end;
    if (this.#turns && answer.text) source.openTurn.push(answer);
    return answer;
  }
}

/** @param {number} time */
const rounded = (time) => Math.round(time * 1000) / 1000;

/** @type {(span: Wire, byS: number, bySpeakers: number) => Wire} */
function moved(span, byS, bySpeakers) {
  const speaker = "speaker" in span && { speaker: span.speaker + bySpeakers };
  return { ...span, start: rounded(span.start + byS), end: rounded(span.end + byS), ...speaker };
}

/** @type {(final: Wire) => Wire[]} Some models give no words. */
function wordsOf({ words, text, start, end }) {
  return words.length ? words : text.split(" ").map((/** @type {string} */ word) => ({ word, start, end, confidence: 1 }));
}
