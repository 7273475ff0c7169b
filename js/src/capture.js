// Runs on the audio thread: gathers the microphone's samples into messages. It imports nothing, for bundlers' sake.

const MESSAGE_S = 0.04;

class Capture extends AudioWorkletProcessor {
  #samples;
  #filled = 0;
  #stopped = false;

  /** @param {AudioWorkletNodeOptions} options */
  constructor({ processorOptions: { channels } }) {
    super();
    this.#samples = new Int16Array(Math.round(sampleRate * MESSAGE_S) * channels);
    // The only message asks for what is left.
    this.port.onmessage = () => {
      this.#stopped = true;
      this.#post();
    };
  }

  /** @param {Float32Array[][]} inputs */
  process([channels]) {
    if (this.#stopped) return false;
    for (let frame = 0; frame < (channels[0]?.length ?? 0); frame++) {
      for (const channel of channels) {
        this.#samples[this.#filled++] = Math.max(-32768, Math.min(32767, Math.round(channel[frame] * 32768)));
      }
      if (this.#filled === this.#samples.length) this.#post();
    }
    return true;
  }

  #post() {
    this.port.postMessage({ samples: this.#samples.slice(0, this.#filled), last: this.#stopped });
    this.#filled = 0;
  }
}

registerProcessor("tutti-capture", Capture);
