// A transcript's lines in the order of time, each with who spoke. An entry is a final, or the error that stands in for one.

import { element } from "./dom.js";
import { clock, duration } from "./format.js";

export const CHANNEL_NAMES = ["Left", "Right"];

/** A final as one run of words for each speaker, labelled as the server's downloads are. */
export function runsOf(final, channelNames = CHANNEL_NAMES) {
  const runs = [];
  for (const { word, start, speaker = final.speaker } of final.words ?? []) {
    if (runs.length && runs.at(-1).speaker === speaker) runs.at(-1).text += ` ${word}`;
    else runs.push({ start, speaker, text: word });
  }
  const side = final.channel === undefined ? "" : channelNames[final.channel] || `channel ${final.channel}`;
  return (runs.length > 1 ? runs : [{ ...final, speaker: runs[0]?.speaker ?? final.speaker }]).map(({ start, speaker, text }) => ({
    start,
    text,
    voice: speaker ?? final.channel,
    label: [side, speaker === undefined ? "" : `speaker ${speaker}`].filter(Boolean).join(", "),
  }));
}

export function line(kind, { start, label = "", voice = 0 }, content, delay = "") {
  const text = Object.assign(element("p", "text", ...content), { dir: "auto" });
  const note = element("span", "delay", delay);
  // The footer gives the delay; read after every line it would be noise.
  note.setAttribute("aria-hidden", "true");
  const node = element("div", `line ${kind}`, element("span", `who voice-${voice % 4}`, label), element("span", "time", clock(start)), text, note);
  node.dataset.label = label;
  return node;
}

function linesOf(entry, channelNames) {
  const runs = runsOf(entry, channelNames);
  if (entry.type === "error") {
    const span = `The speech from ${clock(entry.start)} to ${clock(entry.end)} could not be transcribed. `;
    return [line("failed", runs[0], [span, element("small", "", entry.message)])];
  }
  const nodes = runs.map((run, index) => line("final", run, [run.text], entry.delayS && !index ? duration(entry.delayS) : ""));
  if (entry.type === "turn_end") nodes.at(-1).append(element("span", "turn", "End of turn"));
  return nodes;
}

export class Lines {
  entries = [];
  #node;
  #drawn = new WeakMap();

  constructor(node, channelNames = CHANNEL_NAMES) {
    this.channelNames = channelNames;
    this.#node = node;
  }

  get finals() {
    return this.entries.filter(({ text }) => text);
  }

  add(entry) {
    if (entry.type === "turn_end") this.#removeFinalsOf(entry);
    else if (entry.type === "final" && !entry.text) return;
    // Channels do not finish in the order of time.
    const index = this.entries.findLastIndex(({ start }) => start <= entry.start) + 1;
    const next = this.#drawn.get(this.entries[index])?.[0] ?? null;
    const nodes = linesOf(entry, this.channelNames);
    this.entries.splice(index, 0, entry);
    this.#drawn.set(entry, nodes);
    for (const node of nodes) this.#node.insertBefore(node, next);
    for (const node of [...nodes, next].filter(Boolean)) {
      node.querySelector(".who").hidden = node.dataset.label === (node.previousElementSibling?.dataset.label ?? "");
    }
  }

  /** A turn's text is right across its pauses, so it takes the place of its finals. */
  #removeFinalsOf(turn) {
    const isPart = ({ type, channel, start, end }) => type === "final" && channel === turn.channel && end > turn.start && start < turn.end;
    for (const final of this.entries.filter(isPart)) for (const node of this.#drawn.get(final)) node.remove();
    this.entries = this.entries.filter((entry) => !isPart(entry));
  }
}
