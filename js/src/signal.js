// Lets tasks wait for a condition on state that others change.

export class Signal {
  /** @type {((value?: void) => void)[]} */
  #waiting = [];

  notify() {
    for (const wake of this.#waiting.splice(0)) wake();
  }

  /** @param {() => unknown} condition */
  async until(condition) {
    while (!condition()) await new Promise((wake) => this.#waiting.push(wake));
  }
}
