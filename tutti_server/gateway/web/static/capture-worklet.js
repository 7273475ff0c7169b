// Runs on the audio thread: gathers the microphone's samples into messages.

import { toInt16 } from "./pcm.js";

const MESSAGE_S = 0.04;

class Capture extends AudioWorkletProcessor {
  #samples = new Int16Array(Math.round(sampleRate * MESSAGE_S));
  #filled = 0;
  #stopped = false;

  constructor() {
    super();
    // The page's only message asks for what is left.
    this.port.onmessage = () => {
      this.#stopped = true;
      this.#post();
    };
  }

  process([[mono = []]]) {
    if (this.#stopped) return false;
    for (const sample of mono) {
      this.#samples[this.#filled++] = toInt16(sample);
      if (this.#filled === this.#samples.length) this.#post();
    }
    return true;
  }

  #post() {
    this.port.postMessage({ samples: this.#samples.slice(0, this.#filled), last: this.#stopped });
    this.#filled = 0;
  }
}

registerProcessor("capture", Capture);
