// The audio that may have to be sent again. Positions count bytes from the start of the session.

export class ReplayBuffer {
  start = 0;
  end = 0;
  #bytes = new Uint8Array(0);
  /** The position of `#bytes[0]`. */
  #offset = 0;

  /** @param {Uint8Array} data */
  append(data) {
    if (this.end + data.length - this.#offset > this.#bytes.length) {
      const held = this.view(this.start, this.end);
      this.#bytes = new Uint8Array(2 * held.length + data.length);
      this.#bytes.set(held);
      this.#offset = this.start;
    }
    this.#bytes.set(data, this.end - this.#offset);
    this.end += data.length;
  }

  /** @type {(start: number, end: number) => Uint8Array<ArrayBuffer>} */
  view(start, end) {
    return this.#bytes.subarray(start - this.#offset, end - this.#offset);
  }

  /** @param {number} position */
  forgetBefore(position) {
    this.start = Math.max(this.start, position);
  }
}
