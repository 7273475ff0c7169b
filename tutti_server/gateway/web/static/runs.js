// The words of an entry, which is a final, a turn, or the error that stands in for a final.

/** A longer pause between two words is no part of anyone's talk time, as on the server. */
const TALK_PAUSE_S = 1;

/** Each word as the text spells it, with the `gap` before it: Chinese and Japanese have none. */
function spelled({ text, words }) {
  const starts = [];
  let end = 0;
  for (const { word } of words) {
    const start = text.indexOf(word, end);
    if (start < 0) return words.map((each) => ({ ...each, gap: " " }));
    starts.push(starts.length ? start - text.slice(end, start).match(/[\p{Ps}\p{Pi}]*$/u)[0].length : 0);
    end = start + word.length;
  }
  const parts = starts.map((start, index) => text.slice(start, starts[index + 1]));
  return words.map((each, index) => ({ ...each, word: parts[index].trimEnd(), gap: parts[index - 1]?.match(/\s*$/)[0] ?? "" }));
}

/** An entry as one run for each change of speaker. `range` has the indexes of its words. */
export function runsOf(entry) {
  const { channel, start } = entry;
  const runs = [];
  (entry.words?.length ? spelled(entry) : []).forEach((word, index) => {
    const speaker = word.speaker ?? entry.speaker;
    if (!runs.length || runs.at(-1).speaker !== speaker) runs.push({ channel, speaker, start: index ? word.start : start, text: "", words: [], range: [index] });
    const run = runs.at(-1);
    if (!run.words.length) word.gap = "";
    run.words.push(word);
    run.text += word.gap + word.word;
    run.range[1] = index + 1;
  });
  return runs.length ? runs : [{ channel, speaker: entry.speaker, start, end: entry.end, text: entry.text ?? "", words: [] }];
}

export function talkTimeOf({ words, text, start, end }) {
  if (!words.length) return text ? end - start : 0;
  const pauses = words.slice(1).map((word, index) => word.start - words[index].end);
  return pauses.filter((pause) => pause > TALK_PAUSE_S).reduce((rest, pause) => rest - pause, words.at(-1).end - words[0].start);
}

/** The `finals` of a `turn`, but with those that share a word, as the groups of a telephone number do, made one. */
export function joinedByTurn(finals, turn) {
  const groups = [];
  for (const final of finals) {
    const last = groups.at(-1)?.at(-1);
    const spans = ({ start, end }) => start < last.words.at(-1)?.end && end > final.words[0]?.start;
    if (last && turn.words.some(spans)) groups.at(-1).push(final);
    else groups.push([final]);
  }
  return groups.map((group) => {
    if (group.length === 1) return group[0];
    const [from, to] = [group[0].words[0].start, group.at(-1).words.at(-1).end];
    const words = spelled(turn).filter(({ start, end }) => (start + end) / 2 >= from && (start + end) / 2 <= to);
    const text = words.map(({ gap, word }) => gap + word).join("").trim();
    const translation = group.map((final) => final.translation).filter(Boolean).join(" ") || undefined;
    return { ...group[0], end: group.at(-1).end, text, translation, words: words.map((word) => ({ ...word, gap: undefined })) };
  });
}

/** The entry with the speakers that a file's `relabel` event gives its words, as judged over all of the audio. */
export function relabelled(entry, { channel, changes }) {
  if (entry.channel !== channel || !entry.words?.length) return entry;
  const speakerOf = ({ start, end, speaker }) => changes.findLast(([timeS]) => timeS <= (start + end) / 2)?.[1] ?? speaker;
  const words = entry.words.map((word) => ({ ...word, speaker: speakerOf(word) }));
  return { ...entry, words, speaker: words[0].speaker };
}
