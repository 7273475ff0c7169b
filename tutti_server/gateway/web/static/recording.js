// Live audio on its way into a transcript. What has no final yet is kept, so that it can be tried again or saved.

import { workingToken } from "./access.js";
import { clock } from "./format.js";
import { liveOptions } from "./options.js";
import { RecordedAudio } from "./recorded.js";
import { ROOT } from "./server.js";
import { connect } from "./tutti-asr/index.js";

/** How long a lost server is waited for, and how much of a recording may wait for it. */
const PATIENCE_MINUTES = 5;
/** Less than this, with no session yet, is only the moment that the refusal took. */
const WORTH_KEEPING_S = 3;
const QUIETEST_DB = -60;

/** From 0 (60 dB below full scale, or less) to 1. */
function loudness(samples) {
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / (samples.length || 1);
  return Math.max(0, 1 - (10 * Math.log10(power / 32768 ** 2)) / QUIETEST_DB);
}

/** A task of the transcribe view. */
export class Recording {
  capturing = true;
  #options = null;
  #source;
  #audio;
  #session = null;
  #captured;
  #stopped = false;
  #accepted = false;
  #nextSegment = 0;
  /** A later try cannot know the earlier voices. */
  #nextSpeaker = 0;
  /** How many there were when the connection was last lost. */
  #speakersBeforeBreak = null;
  #speechEndsMs = new Map();

  /** `source` is the client's Microphone, or is like it. `onLevel` gets its loudness, and `onEnd` is told of its end. */
  constructor(source, transcript, { activity, onLevel, onEnd }) {
    this.transcript = transcript;
    this.activity = activity;
    this.#source = source;
    this.#audio = new RecordedAudio(source);
    this.#captured = this.#capture(onLevel).then(onEnd);
  }

  get options() {
    return (this.#options ??= liveOptions());
  }

  get sources() {
    return this.#audio.isWhole ? [() => this.#audio.wholeAsWav()] : [];
  }

  get rest() {
    const { startS, endS } = this.#audio;
    if (!this.#accepted && endS < WORTH_KEEPING_S) return null;
    return { message: `The audio from ${clock(startS)} to ${clock(endS)} has not been transcribed.`, audio: () => this.#audio.heldAsWav() };
  }

  stop() {
    this.#stopped = true;
    this.#source.stop();
  }

  async run({ signal, onconnection }) {
    const { sample_rate, channels } = this.#source;
    const origin = { timeS: this.#audio.startS, segment: this.#nextSegment, speaker: this.#nextSpeaker };
    const noteBreak = () => (this.#speakersBeforeBreak = this.#nextSpeaker || null);
    const onChange = (connected) => {
      if (!connected) noteBreak();
      onconnection(connected);
    };
    const own = { token: workingToken, reconnect_s: PATIENCE_MINUTES * 60, signal, onconnection: onChange };
    noteBreak();
    try {
      // A number that is dictated in groups is one word only in its turn.
      const turns = this.options.turns ?? this.options.numerals;
      const session = await connect(ROOT, { ...this.options, turns, sample_rate, channels, ...own });
      [this.#session, this.#accepted] = [session, true];
      onconnection(true);
      for (const samples of this.#audio.held) this.#send(samples);
      this.#captured.then(() => session.end()).catch(() => {});
      for await (const event of session) this.#take(shifted(event, origin));
      signal.throwIfAborted();
      if (this.transcript.empty) this.transcript.note("no speech was heard; check that the right microphone is chosen");
    } catch (error) {
      if (error.code === "bad_option" && !this.#accepted) this.#options = null;
      throw error;
    } finally {
      this.#session?.close();
      this.#session = null;
      this.stop();
      await this.#captured;
    }
  }

  async #capture(onLevel) {
    for await (const samples of this.#source) {
      this.#audio.append(samples);
      this.#send(samples);
      onLevel(loudness(samples));
      this.transcript.showProgress(this.#audio.endS);
      if (this.#audio.endS - this.#audio.startS > PATIENCE_MINUTES * 60 && !this.#stopped) {
        this.transcript.note(`the recording was stopped when ${PATIENCE_MINUTES} minutes of it were waiting for the server`);
        this.stop();
      }
    }
    if (!this.#stopped && !this.#source.ends) this.transcript.note("the microphone was disconnected, which ended the recording");
    this.capturing = false;
    onLevel(0);
  }

  #send(samples) {
    // The session's events tell of its failure.
    this.#session?.send(samples).catch(() => {});
  }

  /** A new session cannot know the earlier voices, so it gives them new numbers. */
  #noteNewNumbers({ start, words = [] }) {
    if (this.#speakersBeforeBreak === null || !words.some(({ speaker }) => speaker >= this.#speakersBeforeBreak)) return;
    this.#speakersBeforeBreak = null;
    this.transcript.note(`the connection was lost, so from ${clock(start)} the same people may have new numbers. You can give them the same names`);
  }

  #take(event) {
    if (event.type === "ack") {
      this.#audio.forgetBefore(event.settled);
    } else if (event.type === "speech_end") {
      this.#speechEndsMs.set(event.segment, this.#audio.heardAtMs(event.time));
    } else if (["final", "error"].includes(event.type) && "segment" in event) {
      event.delayS = (performance.now() - this.#speechEndsMs.get(event.segment)) / 1000;
      this.#speechEndsMs.delete(event.segment);
      this.#nextSegment = event.segment + 1;
      this.#noteNewNumbers(event);
      for (const { speaker = -1 } of event.words ?? []) this.#nextSpeaker = Math.max(this.#nextSpeaker, speaker + 1);
      this.#audio.forgetBefore(event.end);
    }
    this.transcript.show(event, { mends: !this.options.turns });
  }
}

/** An event or a word of a later try, on the recording's clock and with its numbers. */
function shifted(wire, origin) {
  const event = { ...wire };
  for (const name of ["time", "start", "end", "settled"]) if (name in event) event[name] += origin.timeS;
  for (const name of ["segment", "speaker"]) if (name in event) event[name] += origin[name];
  if (event.words) event.words = event.words.map((word) => shifted(word, origin));
  return event;
}
