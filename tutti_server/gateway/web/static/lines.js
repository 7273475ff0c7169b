// A transcript's lines in the order of time, each with who spoke. An entry has a line for each of its speakers.

import { element, fromTemplate } from "./dom.js";
import { clock, duration, languageName } from "./format.js";
import { explain } from "./problems.js";
import { joinedByTurn, runsOf } from "./runs.js";
import { keyOf } from "./voices.js";

const DOUBTFUL_BELOW = 0.6;

/** For a line's node, its `entry` and `run`, and the run's `index`. For a word's node, the word. */
export const behind = new WeakMap();

export const idOf = ({ type, channel, segment, start }) => `${channel}:${type === "turn_end" ? `turn at ${start}` : segment}`;

export const isCorrected = (entry) => entry.original_text !== undefined;

export function line(kind, start, content, delay = "") {
  const text = Object.assign(element("p", "text", ...content), { dir: "auto" });
  const note = element("span", "delay", delay);
  // The footer gives the delay; read after every line it would be noise.
  note.setAttribute("aria-hidden", "true");
  return element("div", `line ${kind}`, element("span", "who"), element("span", "time", clock(start)), text, note);
}

function wordOf(word) {
  const node = element("span", word.confidence < DOUBTFUL_BELOW ? "word doubtful" : "word", word.word);
  behind.set(node, word);
  return [word.gap, node].filter(Boolean);
}

function lineOf(entry, run, index) {
  if (entry.type === "error") {
    const span = `The speech from ${clock(entry.start)} to ${clock(entry.end)} could not be transcribed. `;
    return line("failed", run.start, [span, element("small", "", entry.code === "unsupported_language" ? explain(entry) : entry.message)]);
  }
  const node = line("final", run.start, run.words.length ? run.words.flatMap(wordOf) : [run.text], entry.delayS && !index ? duration(entry.delayS) : "");
  node.classList.toggle("corrected", isCorrected(entry));
  if (!entry.text) node.querySelector(".text").after(element("p", "no-text", isCorrected(entry) ? "Removed" : "Speech, but no words could be made out"));
  if (entry.language) {
    node.querySelector(".text").lang = entry.language;
    node.querySelector(".who").after(element("span", "language", languageName(entry.language)));
  }
  const edit = fromTemplate("edit-template");
  edit.setAttribute("aria-label", `Correct the line at ${clock(run.start)}${isCorrected(entry) ? " again" : ""}`);
  node.append(edit);
  return node;
}

export class Lines {
  entries = [];
  #node;
  #voices;
  #drawn = new Map();

  constructor(node, voices) {
    this.#node = node;
    this.#voices = voices;
  }

  get finals() {
    return this.entries.filter(({ text }) => text);
  }

  nodesOf(entry) {
    return this.#drawn.get(idOf(entry)) ?? [];
  }

  /** The entry that now stands in the place of this one. */
  find(entry) {
    return behind.get(this.nodesOf(entry)[0])?.entry;
  }

  /** Add an entry, or redraw the one that it replaces. */
  put(entry) {
    const old = this.find(entry);
    if (old && JSON.stringify(old) === JSON.stringify(entry)) return;
    if (entry.type === "turn_end" && !old) this.#finalsOf(entry).forEach((final) => this.#remove(final));
    if (entry.type === "final" && !entry.text && !entry.no_text && !isCorrected(entry)) return old && this.#remove(old);
    if (entry.channel >= this.#voices.channels) {
      this.#voices.channels = entry.channel + 1;
      this.relabel();
    }
    // Channels do not finish in the order of time.
    const index = old ? this.entries.lastIndexOf(old) : this.entries.findLastIndex(({ start }) => start <= entry.start) + 1;
    const next = this.entries[index] ? this.nodesOf(this.entries[index])[0] : null;
    const nodes = runsOf(entry).map((run, at) => {
      const node = this.#node.insertBefore(lineOf(entry, run, at), next);
      node.prepend(fromTemplate("from-template"));
      node.firstChild.setAttribute("aria-label", `Play from ${clock(run.start)}`);
      behind.set(node, { entry, run, index: at });
      return node;
    });
    if (entry.translation && entry.translation !== entry.text) {
      nodes.at(-1).append(Object.assign(element("p", "translation", entry.translation), { lang: "en" }));
    }
    if (entry.type === "turn_end") nodes.at(-1).append(element("span", "turn", "End of turn"));
    if (old) for (const node of this.nodesOf(old)) node.remove();
    this.entries.splice(index, old ? 1 : 0, entry);
    this.#drawn.set(idOf(entry), nodes);
    for (const node of [...nodes, neighbour(nodes.at(-1), 1)]) if (node) this.#label(node);
  }

  /** Where turns are not shown, a turn still mends what a pause has cut in two. */
  mend(turn) {
    const finals = this.#finalsOf(turn);
    const joined = joinedByTurn(finals, turn);
    for (const final of finals) if (!joined.some((each) => idOf(each) === idOf(final))) this.#remove(final);
    for (const final of joined) this.put(final);
  }

  /** Make these the entries, and redraw only those that differ. */
  reset(entries) {
    const ids = new Set(entries.map(idOf));
    for (const entry of this.entries.filter((each) => !ids.has(idOf(each)))) this.#remove(entry);
    for (const entry of entries) this.put(entry);
  }

  relabel() {
    for (const nodes of this.#drawn.values()) for (const node of nodes) this.#label(node);
  }

  #label(node) {
    const [who, { run, entry }, before] = [node.querySelector(".who"), behind.get(node), behind.get(neighbour(node, -1))];
    who.textContent = this.#voices.label(run);
    who.className = `who ${this.#voices.colour(run)}`;
    who.hidden = keyOf(run) === (before ? keyOf(before.run) : "");
    if (entry.language) node.querySelector(".language").hidden = entry.language === languageBefore(node);
  }

  #finalsOf(turn) {
    return this.entries.filter(({ type, text, channel, start, end }) => type === "final" && text && channel === turn.channel && end > turn.start && start < turn.end);
  }

  #remove(entry) {
    const next = neighbour(this.nodesOf(entry).at(-1), 1);
    for (const node of this.nodesOf(entry)) node.remove();
    this.#drawn.delete(idOf(entry));
    this.entries.splice(this.entries.lastIndexOf(entry), 1);
    if (next) this.#label(next);
  }
}

/** A short answer may have no language. */
function languageBefore(node) {
  do node = neighbour(node, -1);
  while (node && !behind.get(node).entry.language);
  return behind.get(node)?.entry.language;
}

/** The line before or after, past an editor that may stand between them. */
export function neighbour(node, step) {
  do node = step < 0 ? node.previousElementSibling : node.nextElementSibling;
  while (node && !behind.has(node));
  return node;
}
