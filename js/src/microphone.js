// The microphone's samples, at the device's own rate. index.d.ts describes it.

import { TuttiError } from "./errors.js";
import { Signal } from "./signal.js";

const MAX_CHANNELS = 8;
/** Audio that no one reads ends the recording. */
const MAX_UNREAD_S = 600;
/** A suspended context never hands over its last samples. */
const FLUSH_MS = 2000;
const START_MS = 10_000;
/** @type {Record<string, string>} */
const CAUSES = {
  NotAllowedError: "the microphone is blocked; allow it in this site's settings, beside the address bar, and try again",
  NotFoundError: "no microphone was found; connect one, and try again",
  NotReadableError: "the microphone could not be opened; close other programs that use it, and try again",
};

/** @type {typeof import("tutti-asr").openMicrophone} */
export async function openMicrophone(audio) {
  if (!isSecureContext) throw new TuttiError("microphone", "browsers allow the microphone only on https:// or localhost");
  // Made before any await, as Safari starts audio only during the click.
  const context = new AudioContext();
  try {
    // Without the query, Vite makes a small file into a data: URL, which a Content Security Policy may block.
    const script = new URL("./capture.js?no-inline", import.meta.url);
    await context.audioWorklet.addModule(script).catch((cause) => {
      throw new TuttiError("unreachable", `${script.origin} cannot be reached, or does not serve ${script.pathname}`, { cause });
    });
    // These two filters are tuned for listeners, and can swallow soft syllables.
    const constraints = { echoCancellation: false, noiseSuppression: false, ...audio };
    const media = await navigator.mediaDevices.getUserMedia({ audio: constraints }).catch((cause) => {
      throw new TuttiError("microphone", CAUSES[cause.name] ?? `the microphone could not be started: ${cause}`, { cause });
    });
    const microphone = new Microphone(context, media);
    await Promise.race([context.resume(), new Promise((resolve) => setTimeout(resolve, START_MS))]);
    if (context.state === "running") return microphone;
    for (const track of media.getTracks()) track.stop();
    throw new TuttiError("microphone", "the browser did not start its audio; it needs a click first, and Firefox needs a sound output too");
  } catch (error) {
    context.close();
    throw error;
  }
}

class Microphone {
  #context;
  #track;
  #capture;
  /** @type {Int16Array[]} */
  #chunks = [];
  #changed = new Signal();
  #over = false;
  #resume = () => {
    if (!this.#over && !["running", "closed"].includes(this.#context.state)) this.#context.resume().catch(() => {});
  };

  /**
   * @param {AudioContext} context
   * @param {MediaStream} media
   */
  constructor(context, media) {
    this.#context = context;
    [this.#track] = media.getAudioTracks();
    this.sample_rate = context.sampleRate;
    // The server mixes them, as a browser's own mix cancels channels in opposite phase.
    this.channels = Math.min(this.#track.getSettings().channelCount ?? 1, MAX_CHANNELS);
    this.#capture = new AudioWorkletNode(context, "tutti-capture", {
      channelCount: this.channels,
      channelCountMode: "explicit",
      processorOptions: { channels: this.channels },
    });
    this.#capture.port.onmessage = ({ data: { samples, last } }) => {
      const unreadS = (this.#chunks.push(samples) * samples.length) / this.channels / this.sample_rate;
      if (last || unreadS > MAX_UNREAD_S) this.#release();
      this.#changed.notify();
    };
    this.#track.onended = () => this.stop();
    // iOS interrupts a context for a call or a locked screen, and does not always start it again.
    context.addEventListener("statechange", this.#resume);
    document.addEventListener("visibilitychange", this.#resume);
    // The node writes silence; some browsers run only nodes that lead to the destination.
    context.createMediaStreamSource(media).connect(this.#capture).connect(context.destination);
  }

  stop() {
    this.#capture.port.postMessage("flush");
    setTimeout(() => this.#release(), FLUSH_MS);
  }

  async *[Symbol.asyncIterator]() {
    try {
      for (;;) {
        await this.#changed.until(() => this.#chunks.length || this.#over);
        const samples = this.#chunks.shift();
        if (!samples) return;
        yield samples;
      }
    } finally {
      this.#release();
    }
  }

  #release() {
    if (this.#over) return;
    this.#over = true;
    this.#capture.port.onmessage = null;
    document.removeEventListener("visibilitychange", this.#resume);
    this.#track.stop();
    this.#context.close();
    this.#changed.notify();
  }
}
