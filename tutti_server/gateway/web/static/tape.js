// The audio that may have to be sent again. Positions count samples from the start of the source.

export class Tape {
  #chunks = [];
  start = 0;
  end = 0;

  append(samples) {
    if (samples.length) this.#chunks.push({ first: this.end, samples, atMs: performance.now() });
    this.end += samples.length;
  }

  /** Between one and `most` samples from `position` on. */
  read(position, most) {
    const { first, samples } = this.#chunkAt(position);
    return samples.subarray(position - first, position - first + most);
  }

  /** When a sample was heard, on the clock of performance.now(). */
  heardAtMs(position, sampleRate) {
    const chunk = this.#chunkAt(position);
    return chunk && chunk.atMs - ((chunk.first + chunk.samples.length - position) * 1000) / sampleRate;
  }

  forgetBefore(position) {
    this.start = Math.max(this.start, position);
    while (this.#chunks.length > 1 && this.#chunks[1].first <= this.start) this.#chunks.shift();
  }

  #chunkAt(position) {
    return this.#chunks.findLast(({ first }) => first <= position);
  }
}
