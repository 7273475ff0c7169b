// A recording's audio: what has no final yet, and the whole of it to listen to. Positions count samples of all channels.

/** About an hour and a half from a stereo microphone. A longer recording cannot be listened to. */
const MOST_BYTES = 2 ** 30;
/** A browser may move a Blob out of memory, so this many chunks at a time are made into one. */
const CHUNKS_IN_BLOB = 250;

export class RecordedAudio {
  #blobs = [];
  #newest = [];
  #chunks = [];
  #format;
  #start = 0;
  #end = 0;

  /** `format` has `sample_rate` and `channels`. */
  constructor(format) {
    this.#format = format;
  }

  get startS() {
    return this.#secondsOf(this.#start);
  }

  get endS() {
    return this.#secondsOf(this.#end);
  }

  get isWhole() {
    return 2 * this.#end <= MOST_BYTES;
  }

  get held() {
    return this.#chunks.map(({ first, samples }) => samples.subarray(Math.max(0, this.#start - first)));
  }

  append(samples) {
    this.#chunks.push({ first: this.#end, samples, atMs: performance.now() });
    this.#end += samples.length;
    if (!this.isWhole) this.#blobs = this.#newest = [];
    else if (this.#newest.push(samples) === CHUNKS_IN_BLOB) this.#blobs.push(new Blob(this.#newest.splice(0)));
  }

  /** When the audio at `timeS` was heard, on the clock of performance.now(). */
  heardAtMs(timeS) {
    const chunk = this.#chunks.findLast(({ first }) => this.#secondsOf(first) <= timeS);
    return chunk && chunk.atMs - (this.#secondsOf(chunk.first + chunk.samples.length) - timeS) * 1000;
  }

  forgetBefore(timeS) {
    const { sample_rate, channels } = this.#format;
    this.#start = Math.max(this.#start, Math.min(this.#end, Math.round(timeS * sample_rate) * channels));
    while (this.#chunks.length > 1 && this.#chunks[1].first <= this.#start) this.#chunks.shift();
  }

  heldAsWav() {
    return this.#wav(this.held, this.#end - this.#start);
  }

  wholeAsWav() {
    return this.#wav([...this.#blobs, ...this.#newest], this.#end);
  }

  #wav(parts, samples) {
    const { sample_rate, channels } = this.#format;
    const bytes = 2 * samples;
    const [u16, u32] = [Uint16Array, Uint32Array].map((kind) => (...values) => kind.from(values));
    const format = [u32(16), u16(1, channels), u32(sample_rate, 2 * channels * sample_rate), u16(2 * channels, 16)];
    return new Blob(["RIFF", u32(36 + bytes), "WAVEfmt ", ...format, "data", u32(bytes), ...parts], { type: "audio/wav" });
  }

  #secondsOf(position) {
    return position / this.#format.channels / this.#format.sample_rate;
  }
}
