// The card that shows one source's words, with copy and download.

import { byId, element, setText } from "./dom.js";
import { EXPORTS } from "./export.js";
import { clock, count, duration } from "./format.js";

const FOLLOW_WITHIN_PX = 48;
const FEEDBACK_MS = 4000;

export class Transcript {
  #card = byId("transcript-template").content.firstElementChild.cloneNode(true);
  #source;
  #finals = [];
  #partials = new Map();
  #delaysS = [];
  #words = 0;
  #followedToPx = 0;

  constructor(source) {
    this.#source = source;
    this.#part("h2").textContent = source.name;
    this.#part("progress").hidden = source.live;
    // A file's finals come faster than they can be read aloud.
    if (!source.live) this.#part(".finals").setAttribute("aria-live", "off");
    this.#part(".copy").addEventListener("click", () => this.#copy());
    for (const button of this.#card.querySelectorAll("[data-format]")) {
      button.addEventListener("click", () => this.#download(button.dataset.format));
    }
    this.#enableButtons();
    byId("transcripts").prepend(this.#card);
  }

  get empty() {
    return !this.#part(".finals").hasChildNodes();
  }

  showPartial(partial) {
    this.#partials.set(partial.segment, partial);
    this.#update();
  }

  showFinal(final) {
    this.#partials.delete(final.segment);
    if (!final.text) return this.#update();
    this.#finals.push(final);
    this.#words += final.words.length || final.text.split(" ").length;
    this.#enableButtons();
    const timed = this.#source.live && Number.isFinite(final.delayS);
    if (timed) this.#noteDelay(final.delayS);
    this.#update(line("final", final.start, [final.text], timed ? duration(final.delayS) : ""));
  }

  showFailure({ segment, start, end, message }) {
    this.#partials.delete(segment);
    this.#update(line("failed", start, [`The speech from ${clock(start)} to ${clock(end)} could not be transcribed. `, element("small", "", message)]));
  }

  dropPartials() {
    this.#partials.clear();
    this.#update();
  }

  showProgress(seconds) {
    const { durationS } = this.#source;
    if (durationS) this.#part("progress").value = seconds / durationS;
    const time = durationS ? `${clock(seconds)} of ${clock(durationS)}` : clock(seconds);
    setText(this.#part(".summary"), `${time} · ${count(this.#words, "word")}`);
  }

  /** No more will come. A card with nothing to show goes away. */
  close() {
    this.dropPartials();
    this.#part("progress").hidden = true;
    if (this.empty) this.#card.remove();
  }

  #part(selector) {
    return this.#card.querySelector(selector);
  }

  /** Add a finished line, if any, and redraw the partials. Follow the text unless the reader has scrolled up. */
  #update(finished) {
    const lines = this.#part(".lines");
    const nearEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < FOLLOW_WITHIN_PX;
    // A turned phone moves the end away, though the reader has not scrolled.
    const following = nearEnd || lines.scrollTop >= this.#followedToPx;
    if (finished) this.#part(".finals").append(finished);
    const partials = [...this.#partials.values()].sort((one, other) => one.segment - other.segment);
    this.#part(".partials").replaceChildren(
      ...partials.map(({ start, text, stable }) => line("partial", start, [stable, element("span", "unstable", text.slice(stable.length))])),
    );
    if (following) lines.scrollTop = lines.scrollHeight;
    this.#followedToPx = following ? lines.scrollTop : Infinity;
  }

  #noteDelay(delayS) {
    this.#delaysS.push(delayS);
    this.#delaysS.sort((one, other) => one - other);
    const medianS = this.#delaysS[(this.#delaysS.length - 1) >> 1];
    this.#part(".delays").replaceChildren("End of speech to final: ", element("b", "", duration(medianS)), " median");
  }

  #enableButtons() {
    for (const button of this.#card.querySelectorAll("button")) button.disabled = !this.#finals.length;
  }

  async #copy() {
    const feedback = this.#part(".feedback");
    try {
      await navigator.clipboard.writeText(EXPORTS.txt(this.#finals));
      feedback.textContent = "Copied";
    } catch {
      // There is no clipboard on an insecure origin.
      getSelection().selectAllChildren(this.#part(".finals"));
      feedback.textContent = "Selected: use your browser's Copy";
    }
    setTimeout(() => feedback.replaceChildren(), FEEDBACK_MS);
  }

  #download(format) {
    const href = URL.createObjectURL(new Blob([EXPORTS[format](this.#finals)], { type: "application/octet-stream" }));
    const download = `${this.#source.name.replace(/\.[^.]*$/, "") || "transcript"}.${format}`;
    Object.assign(element("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}

function line(kind, startS, content, delay = "") {
  const text = Object.assign(element("p", "text", ...content), { dir: "auto" });
  const note = element("span", "delay", delay);
  // The footer gives the delay; read after every line it would be noise.
  note.setAttribute("aria-hidden", "true");
  return element("div", `line ${kind}`, element("span", "time", clock(startS)), text, note);
}
