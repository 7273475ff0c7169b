// Plays a transcript's audio. The page has one audio element, which goes to the player that was used last.

import { setText } from "./dom.js";
import { clock } from "./format.js";
import { showProblem } from "./problems.js";

const audio = new Audio();
let owner = null;
let frame;

export const pausePlayback = () => owner?.pause();

for (const type of ["play", "pause", "ended", "timeupdate", "durationchange"]) audio.addEventListener(type, () => owner?.draw());

export class Player {
  #node;
  #notice;
  #onTime;
  #sources = [];
  #url = null;
  #loading = null;
  #timeS = 0;
  #durationS = 0;
  #wanted = false;

  /** `onTime` gets the time as it changes, and `notice` tells why the audio does not play. */
  constructor(node, notice, onTime) {
    [this.#node, this.#notice, this.#onTime] = [node, notice, onTime];
    this.#part(".play").addEventListener("click", () => this.toggle());
    this.#part(".seek").addEventListener("input", ({ target }) => this.seek(target.valueAsNumber));
    this.#part(".speed").addEventListener("change", () => this.#isLoaded && this.#setSpeed());
  }

  get available() {
    return Boolean(this.#url || this.#sources.length);
  }

  get timeS() {
    return this.#isLoaded ? audio.currentTime : this.#timeS;
  }

  /** Each source resolves to a URL or a Blob. They are tried in turn at the first play, until the browser takes one. */
  offer(sources) {
    this.pause();
    if (owner === this) this.#letGo();
    if (this.#url) URL.revokeObjectURL(this.#url);
    [this.#sources, this.#url, this.#loading] = [sources, null, null];
    this.#node.hidden = !sources.length;
    this.draw();
  }

  /** Until the audio is loaded, its length is as stated here. */
  expect(durationS) {
    if (this.#url || durationS === this.#durationS) return;
    this.#durationS = durationS;
    this.draw();
  }

  seek(timeS) {
    this.#timeS = Math.max(0, timeS);
    if (this.#isLoaded) audio.currentTime = this.#timeS;
    this.draw();
  }

  toggle() {
    if (this.#loading ? this.#wanted : this.#isPlaying) this.pause();
    else this.play();
  }

  pause() {
    this.#wanted = false;
    if (owner === this) audio.pause();
    this.draw();
  }

  async play(timeS) {
    if (!this.available) return;
    if (timeS !== undefined) this.seek(timeS);
    this.#wanted = true;
    if (this.#loading) return this.draw();
    showProblem(this.#notice);
    try {
      if (!this.#isLoaded) await this.#load();
      if (this.#wanted && this.#isLoaded) await audio.play();
    } catch (error) {
      // A phone may want another press, now that the audio is there.
      if (error.name !== "NotAllowedError") showProblem(this.#notice, error);
    }
    this.draw();
  }

  draw() {
    const [timeS, playing, waiting] = [this.timeS, this.#isPlaying, this.#loading && this.#wanted];
    if (this.#isLoaded && Number.isFinite(audio.duration)) this.#durationS = audio.duration;
    this.#part(".play").dataset.playing = Boolean(playing || waiting);
    this.#part(".play").setAttribute("aria-label", playing || waiting ? "Pause" : "Play");
    Object.assign(this.#part(".seek"), { max: this.#durationS, step: "any", value: timeS });
    this.#part(".seek").setAttribute("aria-valuetext", `${clock(timeS)} of ${clock(this.#durationS)}`);
    setText(this.#part(".clock"), waiting ? "Loading…" : `${clock(timeS)} / ${clock(this.#durationS)}`);
    this.#onTime(timeS || playing ? timeS : null, playing);
    if (owner !== this) return;
    cancelAnimationFrame(frame);
    // A word can be shorter than the time between two timeupdate events.
    if (playing) frame = requestAnimationFrame(() => this.draw());
  }

  get #isLoaded() {
    return owner === this && !this.#loading && !audio.error;
  }

  get #isPlaying() {
    return this.#isLoaded && !audio.paused;
  }

  #part(selector) {
    return this.#node.querySelector(selector);
  }

  #setSpeed() {
    audio.playbackRate = Number(this.#part(".speed").value);
  }

  #letGo() {
    this.#timeS = this.timeS;
    owner = null;
    audio.pause();
    audio.removeAttribute("src");
    audio.load();
    this.#loading = null;
    this.draw();
  }

  async #load() {
    owner?.#letGo();
    owner = this;
    const attempt = (this.#loading = {});
    const isCurrent = () => this.#loading === attempt;
    this.draw();
    try {
      for (const source of [...(this.#url ? [() => this.#url] : []), ...this.#sources]) {
        const found = await source();
        if (!isCurrent()) return;
        const url = found instanceof Blob ? URL.createObjectURL(found) : String(found);
        const opened = await opens(url);
        if (opened && isCurrent()) {
          this.#url = url;
          audio.currentTime = this.#timeS;
          return this.#setSpeed();
        }
        if (url !== this.#url) URL.revokeObjectURL(url);
        if (!isCurrent()) return;
      }
      throw new Error("this browser cannot play the audio");
    } catch (error) {
      if (isCurrent()) this.#letGo();
      throw error;
    } finally {
      if (isCurrent()) this.#loading = null;
    }
  }
}

function opens(url) {
  return new Promise((resolve) => {
    audio.onloadedmetadata = () => resolve(true);
    audio.onerror = () => resolve(false);
    audio.src = url;
    audio.load();
  });
}
