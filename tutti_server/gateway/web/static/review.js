// A transcript to listen to and correct: its speakers, its player and its lines. Jobs and dictations share it.

import { element, fromTemplate, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { clock, count, percent } from "./format.js";
import { Lines, behind, neighbour } from "./lines.js";
import { Player } from "./player.js";
import { runsOf, talkTimeOf } from "./runs.js";
import { sourcesOfFile } from "./sources.js";
import { Voices, keyOf } from "./voices.js";

/** Playing starts this long before a word, whose own time can be a little late. */
const LEAD_S = 0.08;
/** A word stays marked this far into a pause. */
const LINGER_S = 0.5;
/** A doubtful word is played with a little of what leads up to it. */
const CONTEXT_S = 1;

export class Review {
  node = fromTemplate("review-template");
  #owner;
  #editor = null;
  #editable = false;
  #spoken = null;
  #doubt = null;
  /** The nodes of all words by time, or null until they are next needed. */
  #words = null;

  /**
   * `owner` has `channelNames`, `track`, `correct(entry, change)` as an Editor needs it, and `askForName(voice)`.
   * `notice` tells of faults.
   */
  constructor(owner, notice) {
    this.#owner = owner;
    this.voices = new Voices(owner.channelNames);
    this.lines = new Lines(this.#part(".finals"), this.voices);
    this.player = new Player(this.#part(".player"), notice, (timeS, playing) => this.#mark(timeS, playing));
    const [lines, picker] = [this.#part(".lines"), this.#part(".no-audio input")];
    lines.addEventListener("click", (event) => this.#onClick(event));
    lines.addEventListener("keydown", (event) => this.#onKey(event));
    lines.addEventListener("focusin", ({ target }) => this.#makeTabStop(target.closest(".line")));
    this.#part(".next-doubt").addEventListener("click", () => this.#nextDoubt());
    this.#part(".no-audio button").addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => picker.files[0] && this.offerFile(picker.files[0]));
  }

  offerAudio(sources) {
    this.player.offer(sources);
    this.node.classList.toggle("playable", sources.length > 0);
  }

  offerFile(file) {
    this.offerAudio(sourcesOfFile(file, this.#owner.track));
  }

  /** Call after any change to the lines. */
  draw({ names, editable, durationS, hadFile }) {
    this.#words = null;
    this.#editable = editable;
    if (JSON.stringify(names) !== JSON.stringify(this.voices.names)) {
      this.voices.names = names;
      this.lines.relabel();
    }
    this.node.classList.toggle("editable", editable);
    this.node.classList.toggle("empty", !this.lines.entries.length);
    this.#part(".no-audio").hidden = !hadFile;
    this.player.expect(durationS ?? 0);
    const doubts = this.node.querySelectorAll(".doubtful").length;
    this.#part(".next-doubt").hidden = !doubts;
    setText(this.#part(".next-doubt span"), count(doubts, "doubtful word"));
    if (!this.#part('.edit[tabindex="0"]')) this.#makeTabStop(this.#part(".line.final"));
    this.#drawVoices();
  }

  /** Each voice that speaks, by its key, with its `talkS`. */
  get speaking() {
    const voices = new Map();
    for (const entry of this.lines.finals) {
      for (const { run } of this.lines.nodesOf(entry).map((node) => behind.get(node))) {
        const talkS = (voices.get(keyOf(run))?.talkS ?? 0) + talkTimeOf(run);
        if (keyOf(run)) voices.set(keyOf(run), { channel: run.channel, speaker: run.speaker, talkS });
      }
    }
    return voices;
  }

  plainText(finals = this.lines.finals) {
    const labelled = (run) => `${keyOf(run) && `[${this.voices.label(run)}] `}${run.text}\n`;
    const translated = ({ text, translation }) => (translation && translation !== text ? `(${translation})\n` : "");
    return finals.map((final) => runsOf(final).map(labelled).join("") + translated(final)).join("");
  }

  /** Bring a search's match into sight, and play from it. */
  goTo(match) {
    const nodes = this.lines.nodesOf({ segment: match.segment, channel: match.channel ?? undefined });
    const line = nodes.findLast((node) => behind.get(node).run.start <= match.start) ?? nodes[0];
    if (!line) return;
    this.#part(".found")?.classList.remove("found");
    line.classList.add("found");
    this.#focus(line);
    line.scrollIntoView({ block: "center" });
    this.player.play(match.start - LEAD_S);
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  #drawVoices() {
    const [list, speaking] = [this.#part(".voices"), this.speaking];
    const totalS = [...speaking.values()].reduce((sum, { talkS }) => sum + talkS, 0);
    for (const chip of [...list.children]) if (!speaking.has(chip.dataset.key)) chip.remove();
    for (const [key, voice] of speaking) {
      let chip = [...list.children].find(({ dataset }) => dataset.key === key);
      if (!chip) {
        chip = list.appendChild(Object.assign(element("button", "", element("bdi"), element("span", "help"), element("span", "help share")), { type: "button", title: "Name this speaker" }));
        chip.dataset.key = key;
        chip.addEventListener("click", () => this.#owner.askForName(voice));
      }
      chip.className = this.voices.colour(voice);
      // Until the end, a label may yet go to someone else.
      chip.disabled = !this.#editable;
      const [name, time, share] = chip.children;
      setText(name, this.voices.label(voice));
      setText(time, ` ${clock(Math.round(voice.talkS))}`);
      setText(share, ` ${percent(voice.talkS / (totalS || 1))}`);
    }
  }

  #onClick({ target, detail: clicks }) {
    const line = target.closest(".line.final");
    if (!line) return;
    const { run } = behind.get(line);
    if (target.closest(".who") && this.#editable) this.#owner.askForName(run);
    else if (target.closest(".edit")) this.#edit(line);
    else if (clicks === 2 && target.closest(".text, .no-text")) this.#edit(line, behind.get(target));
    else if (target.closest(".from")) this.player.play(run.start);
    else if (target.closest(".text, .no-text") && getSelection().isCollapsed) this.player.play((behind.get(target) ?? run).start - LEAD_S);
  }

  #onKey(event) {
    const [line, step] = [event.target.closest(".line.final"), { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    if (event.target.closest(".editor") || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (event.key === "k" || (event.key === " " && !line && this.player.available)) {
      this.player.toggle();
    } else if (/Left|Right/.test(event.key) && this.player.available) {
      const word = this.#wordsByTime[this.#indexAt(this.player.timeS + LEAD_S) + step];
      if (word) this.player.play(behind.get(word).start - LEAD_S);
    } else if (line && /Up|Down/.test(event.key) && step) {
      let next = neighbour(line, step);
      while (next && !next.matches(".final:not(.editing)")) next = neighbour(next, step);
      next?.querySelector(event.target.matches(".edit") ? ".edit" : ".from").focus();
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Tab stops at one line's buttons, and the arrows go to the other lines. */
  #makeTabStop(line) {
    if (!line) return;
    for (const button of this.node.querySelectorAll('.line [tabindex="0"]')) button.tabIndex = -1;
    for (const button of line.querySelectorAll("button")) button.tabIndex = 0;
  }

  #focus(line) {
    line.querySelector(this.#editable ? ".edit" : ".from").focus({ preventScroll: true });
  }

  #nextDoubt() {
    const doubts = [...this.node.querySelectorAll(".doubtful")];
    const word = doubts.find((each) => behind.get(each).start > (this.#doubt ?? -1)) ?? doubts[0];
    this.#doubt = behind.get(word).start;
    this.#part(".found")?.classList.remove("found");
    word.classList.add("found");
    word.scrollIntoView({ block: "nearest" });
    this.#makeTabStop(word.closest(".line"));
    this.player.play(this.#doubt - CONTEXT_S);
  }

  async #edit(line, word) {
    const { entry, run, index } = behind.get(line);
    if (!this.#editable || (this.#editor?.isOpen && !(await this.#editor.finish()))) return;
    this.player.pause();
    const numbers = [...this.speaking.values()].filter(({ channel }) => channel === run.channel).map(({ speaker }) => speaker ?? -1);
    const choices = [...new Set([run.speaker, ...numbers.filter((number) => number >= 0).sort((one, other) => one - other)])];
    const speakers = choices.map((speaker) => [speaker, this.voices.label({ ...run, speaker }) || "Not labelled"]);
    speakers.push([Math.max(-1, run.speaker ?? -1, ...numbers) + 1, "A new speaker"]);
    const nodes = this.lines.nodesOf(entry);
    this.#editor = new Editor(nodes[index] ?? nodes.at(-1), this.lines, { speakers, correct: this.#owner.correct });
    if (!word) return;
    const from = run.words.slice(0, run.words.indexOf(word)).reduce((sum, each) => sum + each.gap.length + each.word.length, word.gap.length);
    this.#editor.select(from, from + word.word.replace(/\p{P}+$/u, "").length);
  }

  get #wordsByTime() {
    return (this.#words ??= [...this.node.querySelectorAll(".word")].sort((one, other) => behind.get(one).start - behind.get(other).start));
  }

  /** Of the last word that has begun by then. */
  #indexAt(timeS) {
    const words = this.#wordsByTime;
    let [low, high] = [0, words.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      // A player's time is not exact to the millisecond.
      if (behind.get(words[middle]).start <= timeS + 0.005) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  #mark(timeS, playing) {
    const last = timeS === null ? null : this.#wordsByTime[this.#indexAt(timeS + LEAD_S)];
    const word = last && timeS < behind.get(last).end + LINGER_S ? last : null;
    if (word?.classList.contains("spoken")) return;
    this.#spoken?.classList.remove("spoken");
    if (!word) return;
    word.classList.add("spoken");
    const lines = this.#part(".lines");
    const [box, now, before] = [lines, word, this.#spoken ?? word].map((node) => node.getBoundingClientRect());
    const inSight = ({ top, bottom }) => top >= box.top && bottom <= box.bottom;
    // A reader who has scrolled away is left there, until she seeks.
    const hasJumped = !playing || !this.#spoken || Math.abs(behind.get(word).start - behind.get(this.#spoken).start) > 10;
    if (!inSight(now) && (inSight(before) || hasJumped) && !this.#editor?.isOpen) lines.scrollTop += now.top - box.top - box.height / 3;
    this.#spoken = word;
  }
}
