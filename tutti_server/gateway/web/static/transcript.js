// The card that shows one source's words, with copy and download. The browser keeps them until they are removed.

import { request } from "./access.js";
import { byId, element, fromTemplate, setProgress, setText } from "./dom.js";
import { asFinal, copy, formatted, offerFormats, save } from "./downloads.js";
import { clock, count, date, duration, redaction } from "./format.js";
import { line } from "./lines.js";
import { askForName, renamedElsewhere } from "./naming.js";
import { explain, onPress } from "./problems.js";
import { Review } from "./review.js";
import { relabelled } from "./runs.js";
import { keep, kept, onKeptElsewhere } from "./storage.js";
import { TuttiError } from "./tutti-asr/index.js";
import { NAME_CHARS, keyOf } from "./voices.js";

const FOLLOW_WITHIN_PX = 48;
const NOT_KEPT = "This browser has no room to keep these words. Download them before you leave.";
const ELSEWHERE = "This is still being transcribed in another tab.";
/** A dictation is called by its first words, until it is given a name. */
const TITLE = /^.{1,40}(?=\s|$)|^.{1,20}/u;
const TITLE_CHARS = 255;

const transcripts = new Map();

export class Transcript {
  #card = fromTemplate("transcript-template");
  #review;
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
  #activeElsewhere = false;

  /** A new one needs only `live`, and a `name` unless it is a dictation. */
  constructor({ id = `transcript:${Date.now()}:${Math.random()}`, atS = Date.now() / 1000, ...record }) {
    const owner = { correct: (entry, change) => this.#correct(entry, change), askForName: (voice) => this.#rename(voice) };
    this.#review = new Review(Object.defineProperty(owner, "track", { get: () => this.#record.track }), this.#part(".problem"));
    this.#part("progress").after(this.#review.node);
    this.#part(".date").textContent = date(atS);
    // A file's finals come faster than they can be read aloud.
    if (!record.live) this.#part(".finals").setAttribute("aria-live", "off");
    this.#onPress(".rename", () => this.#rename());
    this.#onPress(".copy", () => copy(this.#review.plainText(this.#shown), this.#review, this.#part(".feedback")));
    this.#onPress(".remove", () => confirm(`Remove “${this.name}” from this browser?`) && this.#remove());
    this.#onPress(".retry", () => this.#rest.retry());
    this.#onPress(".save", () => save(this.name, "wav", this.#rest.audio()));
    offerFormats(this.#card, async (format) => save(this.name, format, await formatted(this.#review, format, this.#shown)));
    byId("transcripts").prepend(this.#card);
    transcripts.set(id, this);
    this.#load({ id, atS, ...record });
  }

  static restoreAll() {
    for (const record of kept("transcript:")) new Transcript(record);
    const keepActive = (running) => transcripts.forEach((each) => each.#active && each.#keep(running));
    addEventListener("pagehide", () => keepActive(false));
    onKeptElsewhere((name, record) => {
      if (name === "roll-call" && record) keepActive(true);
      if (!name.startsWith("transcript:")) return;
      const transcript = transcripts.get(name) ?? (record && new Transcript(record));
      if (!transcript || transcript.#active) return;
      transcript.#activeElsewhere = Boolean(record?.runningAtMs);
      if (record) transcript.#load(record);
      else transcript.#remove();
    });
    // A tab that has crashed leaves the same record as one that is at work, so those at work are asked to write again.
    keep("roll-call", Math.random());
    keep("roll-call", null);
  }

  static removeAll() {
    for (const each of transcripts.values()) if (!each.#active && !each.#activeElsewhere) each.#remove();
  }

  /** Whether leaving the page would lose words or audio. */
  static get atRisk() {
    return [...transcripts.values()].some((each) => each.#active || each.#rest?.audio || !each.#isKept);
  }

  get name() {
    const [text = ""] = this.#review.lines.entries.filter(({ text }) => text).slice(0, 1).map(({ text }) => text.replace(/\s+/g, " "));
    const [start = "Dictation"] = text.match(TITLE) ?? [];
    return this.#record.name || (start.length < text.length ? `${start.replace(/\p{P}$/u, "")}…` : start);
  }

  get empty() {
    return !this.#review.lines.entries.length && !this.#partials.size;
  }

  /** Words are on their way. Until `finish`, what is kept says that some may be missing. */
  begin({ redact = null, language, track }) {
    Object.assign(this.#record, { redact, language, track });
    this.#review.offerAudio([]);
    this.#active = true;
    this.#rest = null;
    this.#record.missing = "The page was closed before this was finished.";
    this.#draw();
    this.#card.scrollIntoView({ block: "nearest" });
    this.#pageAtPx = scrollY;
  }

  /** Take an event of the protocol. With `mends`, a turn is not shown, and only joins what a pause has cut. */
  show(event, { mends = false } = {}) {
    if (event.type === "partial") {
      this.#partials.set(event.segment, event);
    } else if (event.type === "error" && !("segment" in event)) {
      this.note(event.message);
    } else if (event.type === "relabel") {
      this.#review.lines.reset(this.#review.lines.entries.map((entry) => relabelled(entry, event)));
    } else if (["final", "turn_end", "error"].includes(event.type)) {
      this.#partials.delete(event.segment);
    } else {
      return;
    }
    this.#follow(() => {
      if (event.type === "turn_end" && mends) this.#review.lines.mend(event);
      else if (event.type !== "partial" && "start" in event) this.#review.lines.put(event);
      if (event.text && event.delayS) this.#delaysS.push(event.delayS);
      if (event.type !== "partial") this.#countWords();
      this.#draw();
    });
    // A file's finals come too fast for that, and the file is still there.
    if (event.type !== "partial" && this.#record.live) this.#keep();
  }

  note(message) {
    this.#record.notes = [...new Set([...this.#record.notes, explain({ message })])];
  }

  showProgress(doneS, durationS) {
    Object.assign(this.#record, { doneS, durationS });
    setProgress(this.#part("progress"), doneS / durationS);
    const time = durationS ? `${clock(doneS)} of ${clock(durationS)}` : clock(doneS);
    setText(this.#part(".summary"), `${time} · ${count(this.#words, "word")}`);
  }

  /**
   * No more will come for now. `rest` is for audio that was not transcribed: it has `message`, `retry()`, and `audio()`
   * if the page alone holds it. `sources` are for the player. A card with nothing to show goes away.
   */
  finish(rest = null, sources = []) {
    this.#active = false;
    // Hearing it would give away what was hidden.
    if (!this.#record.redact) this.#review.offerAudio(sources);
    this.#rest = rest;
    this.#record.missing = rest?.message;
    if (!rest) this.#partials.clear();
    if (this.empty && !rest && !this.#record.notes.length) return this.#remove();
    this.#keep();
    this.#follow(() => this.#draw());
  }

  /** Unfinished words count, as they may be all that there is of them. */
  get #shown() {
    return [...this.#review.lines.finals, ...this.#partials.values()].filter(({ text }) => text);
  }

  #part(selector) {
    return this.#card.querySelector(selector);
  }

  #onPress(selector, act) {
    onPress(this.#part(selector), this.#part(".problem"), act);
  }

  #load({ entries = [], partials = [], ...record }) {
    this.#record = { notes: [], doneS: 0, names: {}, ...record };
    this.#review.lines.reset(entries);
    this.#partials = new Map(partials.map((partial) => [partial.segment, partial]));
    this.#delaysS = entries.filter(({ text, delayS }) => text && delayS).map(({ delayS }) => delayS);
    this.#countWords();
    this.#draw();
  }

  /** Another tab's change can be in the storage before its event is here. */
  #reload() {
    const [record] = this.#active || !this.#isKept ? [] : kept(this.#record.id).filter(({ id }) => id === this.#record.id);
    if (record) this.#load(record);
  }

  #countWords() {
    this.#words = this.#review.lines.finals.reduce((sum, { words, text }) => sum + (words.length || text.split(" ").length), 0);
  }

  #keep(running = this.#active) {
    const words = { entries: this.#review.lines.entries, partials: [...this.#partials.values()] };
    this.#isKept = this.empty || keep(this.#record.id, { ...this.#record, ...words, runningAtMs: running ? Date.now() : undefined });
  }

  #remove() {
    keep(this.#record.id, null);
    transcripts.delete(this.#record.id);
    this.#review.offerAudio([]);
    this.#card.remove();
  }

  /** The server fits the new words to the old ones' times, and redacts them. It keeps nothing. */
  async #correct(entry, { restore, ...correction }) {
    const { revision = 0, original = { text: entry.text, words: entry.words, speaker: entry.speaker } } = entry;
    const { redact, language } = this.#record;
    const body = JSON.stringify({ final: asFinal(entry), correction, options: redact ? { redact, language } : {} });
    const { text, words, speaker } = restore ? original : await request("page/correct", { method: "POST", body });
    this.#reload();
    if (this.#active || (this.#review.lines.find(entry)?.revision ?? 0) !== revision) throw new TuttiError("conflict", "the line has changed");
    const model = { original: restore ? undefined : original, original_text: restore ? undefined : original.text };
    this.#review.lines.put({ ...entry, ...model, text, words, speaker, revision: revision + 1 });
    this.#countWords();
    this.#keep();
    this.#draw();
  }

  /** Name a voice, or without one the transcript. */
  #rename(voice) {
    const current = () => (voice ? this.#record.names[keyOf(voice)] : this.#record.name) ?? "";
    const placeholder = voice ? this.#review.voices.unnamed(voice) : this.name;
    let seen = current();
    const onSave = (name) => {
      this.#reload();
      if (seen !== (seen = current())) throw renamedElsewhere(seen || placeholder);
      if (voice) this.#record.names = { ...this.#record.names, [keyOf(voice)]: name || undefined };
      else this.#record.name = name;
      this.#keep();
      this.#draw();
    };
    askForName({ title: voice ? `Name ${placeholder}` : "Rename the transcript", value: seen, placeholder, maxLength: voice ? NAME_CHARS : TITLE_CHARS, onSave });
  }

  #draw() {
    const { live, notes, missing, doneS, durationS, names } = this.#record;
    const busy = this.#active || this.#activeElsewhere;
    const partials = [...this.#partials.values()].sort((one, other) => one.start - other.start);
    this.#part(".partials").replaceChildren(
      ...partials.map(({ start, stable, text }) => line("partial", start, [stable, element("span", "unstable", text.slice(stable.length))])),
    );
    setText(this.#part("h2"), this.name);
    this.#card.setAttribute("aria-label", this.name);
    // An earlier release did not keep this.
    if ("redact" in this.#record) setText(this.#part(".redaction"), redaction(this.#record.redact));
    this.#card.classList.toggle("active", this.#active);
    this.#part("progress").hidden = live || !this.#active;
    this.#part(".remove").hidden = this.#part(".rename").hidden = busy;
    this.#part(".rest").hidden = !this.#rest;
    this.#part(".save").hidden = !this.#rest?.audio;
    setText(this.#part(".notes"), [...notes, this.#activeElsewhere && ELSEWHERE, !busy && missing, !this.#isKept && NOT_KEPT].filter(Boolean).join(" "));
    for (const button of this.#card.querySelectorAll(".copy, [data-format]")) button.disabled = this.empty;
    this.#review.draw({ names, editable: !busy, durationS: durationS ?? doneS, hadFile: !live });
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
}
