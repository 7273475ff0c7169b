// Finals as plain text, SRT or WebVTT.

const CUE_CHARS = 84;
const LINE_CHARS = 42;
const CUE_S = 7;

export const EXPORTS = {
  txt: (finals) => finals.map(({ text }) => `${text}\n`).join(""),
  srt: (finals) => cues(finals).map((cue, index) => `${index + 1}\n${span(cue, ",")}\n${wrap(inertInSrt(cue.text))}\n\n`).join(""),
  vtt: (finals) => `WEBVTT\n\n${cues(finals).map((cue) => `${span(cue, ".")}\n${inertInVtt(wrap(cue.text))}\n\n`).join("")}`,
};

// SRT has no escapes, so what a player would take for a tag or a time line gets a look-alike.
const inertInSrt = (text) => text.replace(/[<>{}]/g, (mark) => ({ "<": "‹", ">": "›", "{": "(", "}": ")" })[mark]);
const inertInVtt = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Each final, cut between words into pieces short enough to read. */
function cues(finals) {
  return finals.flatMap((final) => {
    if (final.words.map(({ word }) => word).join(" ") !== final.text) return [final];
    const pieces = [];
    for (const { word, start, end } of final.words) {
      const last = pieces.at(-1);
      if (last && last.text.length + word.length < CUE_CHARS && end - last.start <= CUE_S) {
        Object.assign(last, { text: `${last.text} ${word}`, end });
      } else {
        pieces.push({ text: word, start, end });
      }
    }
    return pieces;
  });
}

/** One line, or two of about equal length. */
function wrap(text) {
  const line = text.replace(/\s+/g, " ");
  const cut = line.length > LINE_CHARS ? line.lastIndexOf(" ", line.length / 2 + 3) : -1;
  return cut > 0 ? `${line.slice(0, cut)}\n${line.slice(cut + 1)}` : line;
}

function span({ start, end }, separator) {
  const stamp = (seconds) => new Date(Math.round(seconds * 1000)).toISOString().slice(11, 23).replace(".", separator);
  return `${stamp(start)} --> ${stamp(end)}`;
}
