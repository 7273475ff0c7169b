// The card that shows one source's words, with copy and download. The browser keeps them until they are removed.

import { byId, element, fromTemplate, setProgress, setText } from "./dom.js";
import { formatted, plainText, save } from "./downloads.js";
import { clock, count, date, duration, redaction, sentence } from "./format.js";
import { Lines, line, runsOf } from "./lines.js";
import { onPress } from "./problems.js";
import { keep, kept } from "./storage.js";

const FOLLOW_WITHIN_PX = 48;
const FEEDBACK_MS = 4000;
const NOT_KEPT = "This browser has no room to keep these words. Download them before you leave.";

const transcripts = new Set();

export class Transcript {
  #card = fromTemplate("transcript-template");
  #lines = new Lines(this.#part(".finals"));
  /** All that is kept, beside the lines. */
  #record;
  #partials = new Map();
  #delaysS = [];
  #words = 0;
  #followedToPx = 0;
  #pageAtPx = scrollY;
  #isKept = true;
  #rest = null;
  #active = false;

  /** A new one needs only `name` and `live`. */
  constructor({ entries = [], partials = [], ...record }) {
    this.#record = { id: `transcript:${Date.now()}:${Math.random()}`, atS: Date.now() / 1000, notes: [], doneS: 0, ...record };
    this.#part("h2").textContent = this.name = record.name;
    this.#part(".date").textContent = date(this.#record.atS);
    // A file's finals come faster than they can be read aloud.
    if (!record.live) this.#part(".finals").setAttribute("aria-live", "off");
    this.#onPress(".copy", () => this.#copy());
    this.#onPress(".remove", () => confirm(`Remove “${this.name}” from this browser?`) && this.#remove());
    this.#onPress(".retry", () => this.#rest.retry());
    this.#onPress(".save", () => save(this.name, "wav", this.#rest.audio()));
    for (const { dataset: { format } } of this.#card.querySelectorAll("[data-format]")) {
      this.#onPress(`[data-format="${format}"]`, async () => save(this.name, format, await formatted(this.#shown, format)));
    }
    for (const entry of entries) this.#add(entry);
    for (const partial of partials) this.#partials.set(partial.segment, partial);
    byId("transcripts").prepend(this.#card);
    transcripts.add(this);
    this.#draw();
  }

  static restoreAll() {
    for (const record of kept("transcript:")) new Transcript(record);
    addEventListener("pagehide", () => transcripts.forEach((each) => each.#active && each.#keep()));
  }

  static removeAll() {
    for (const each of transcripts) if (!each.#active) each.#remove();
  }

  /** Whether leaving the page would lose words or audio. */
  static get atRisk() {
    return [...transcripts].some((each) => each.#active || each.#rest?.audio || !each.#isKept);
  }

  get empty() {
    return !this.#lines.entries.length && !this.#partials.size;
  }

  /** Words are on their way. Until `finish`, what is kept says that some may be missing. */
  begin({ redact = null }) {
    this.#record.redact = redact;
    this.#active = true;
    this.#rest = null;
    this.#record.missing = "The page was closed before this was finished.";
    this.#draw();
    this.#card.scrollIntoView({ block: "nearest" });
    this.#pageAtPx = scrollY;
  }

  /** Take an event of the protocol. */
  show(event) {
    if (event.type === "partial") {
      this.#partials.set(event.segment, event);
    } else if (event.type === "error" && !("segment" in event)) {
      this.note(event.message);
    } else if (["final", "turn_end", "error"].includes(event.type)) {
      this.#partials.delete(event.segment);
    } else {
      return;
    }
    this.#follow(() => {
      if (event.type !== "partial" && "start" in event) this.#add(event);
      this.#draw();
    });
    // A file's finals come too fast for that, and the file is still there.
    if (event.type !== "partial" && this.#record.live) this.#keep();
  }

  note(message) {
    this.#record.notes = [...new Set([...this.#record.notes, sentence(message)])];
  }

  showProgress(doneS, durationS) {
    Object.assign(this.#record, { doneS, durationS });
    setProgress(this.#part("progress"), doneS / durationS);
    const time = durationS ? `${clock(doneS)} of ${clock(durationS)}` : clock(doneS);
    setText(this.#part(".summary"), `${time} · ${count(this.#words, "word")}`);
  }

  /**
   * No more will come for now. `rest` is for audio that was not transcribed: it has `message`, `retry()`, and `audio()`
   * if the page alone holds it. A card with nothing to show goes away.
   */
  finish(rest = null) {
    this.#active = false;
    this.#rest = rest;
    this.#record.missing = rest?.message;
    if (!rest) this.#partials.clear();
    if (this.empty && !rest && !this.#record.notes.length) return this.#remove();
    this.#keep();
    this.#follow(() => this.#draw());
  }

  /** Unfinished words count, as they may be all that there is of them. */
  get #shown() {
    return [...this.#lines.finals, ...this.#partials.values()].filter(({ text }) => text);
  }

  #part(selector) {
    return this.#card.querySelector(selector);
  }

  #onPress(selector, act) {
    onPress(this.#part(selector), this.#part(".problem"), act);
  }

  #add(entry) {
    this.#lines.add(entry);
    this.#words = this.#lines.finals.reduce((sum, { words, text }) => sum + (words.length || text.split(" ").length), 0);
    if (entry.text && entry.delayS) this.#delaysS.push(entry.delayS);
  }

  #keep() {
    this.#isKept = this.empty || keep(this.#record.id, { ...this.#record, entries: this.#lines.entries, partials: [...this.#partials.values()] });
  }

  #remove() {
    keep(this.#record.id, null);
    transcripts.delete(this);
    this.#card.remove();
  }

  #draw() {
    const { live, notes, missing, doneS, durationS } = this.#record;
    const partials = [...this.#partials.values()].sort((one, other) => one.start - other.start);
    this.#part(".partials").replaceChildren(
      ...partials.map((each) => line("partial", runsOf(each)[0], [each.stable, element("span", "unstable", each.text.slice(each.stable.length))])),
    );
    // An earlier release did not keep this.
    if ("redact" in this.#record) setText(this.#part(".redaction"), redaction(this.#record.redact));
    this.#card.classList.toggle("active", this.#active);
    this.#part("progress").hidden = live || !this.#active;
    this.#part(".remove").hidden = this.#active;
    this.#part(".rest").hidden = !this.#rest;
    this.#part(".save").hidden = !this.#rest?.audio;
    setText(this.#part(".notes"), [...notes, !this.#active && missing, !this.#isKept && NOT_KEPT].filter(Boolean).join(" "));
    for (const button of this.#card.querySelectorAll(".copy, [data-format]")) button.disabled = this.empty;
    this.showProgress(doneS, durationS);
    const medianS = this.#delaysS.sort((one, other) => one - other)[(this.#delaysS.length - 1) >> 1];
    if (medianS) this.#part(".delays").replaceChildren("End of speech to final: ", element("b", "", duration(medianS)), " median");
  }

  /** Make a change, and keep the newest words in sight unless the reader has scrolled away from them. */
  #follow(change) {
    const lines = this.#part(".lines");
    const nearEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < FOLLOW_WITHIN_PX;
    // A turned phone moves the end away, though the reader has not scrolled.
    const following = nearEnd || lines.scrollTop >= this.#followedToPx;
    const { bottom } = this.#card.getBoundingClientRect();
    const watched = scrollY === this.#pageAtPx || (bottom > 0 && bottom < innerHeight + FOLLOW_WITHIN_PX);
    change();
    if (following) lines.scrollTop = lines.scrollHeight;
    this.#followedToPx = following ? lines.scrollTop : Infinity;
    if (following && watched) this.#part("footer").scrollIntoView({ block: "nearest" });
    this.#pageAtPx = watched ? scrollY : NaN;
  }

  async #copy() {
    const feedback = this.#part(".feedback");
    try {
      await navigator.clipboard.writeText(plainText(this.#shown));
      feedback.textContent = "Copied";
    } catch {
      // There is no clipboard on an insecure origin.
      getSelection().selectAllChildren(this.#part(".lines"));
      feedback.textContent = "Selected: use your browser's Copy";
    }
    setTimeout(() => feedback.replaceChildren(), FEEDBACK_MS);
  }
}
