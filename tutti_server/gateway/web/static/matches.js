// A search's matches in one job: each with its time, and the words around the phrase.

import { element } from "./dom.js";
import { clock, count } from "./format.js";

const SHOWN_AT_FIRST = 3;
const AROUND_CHARS = 60;
const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;
const TERM = new RegExp(String.raw`(?=[\p{L}\p{N}])[${UNSPACED}]\p{M}*|(?:(?![${UNSPACED}])[\p{L}\p{N}\p{M}])+`, "gu");
const { compare } = new Intl.Collator("en", { sensitivity: "base" });

/** The text around the phrase's `nth` place in it, with the phrase marked. */
function excerpt(text, phrase, nth) {
  const [terms, sought] = [[...text.matchAll(TERM)], phrase.match(TERM) ?? []];
  const places = terms.flatMap((_, at) => (sought.every((term, index) => terms[at + index] && !compare(term, terms[at + index][0])) ? [at] : []));
  const place = places[nth] ?? places[0];
  if (place === undefined || !sought.length) return [text];
  const [from, last] = [terms[place].index, terms[place + sought.length - 1]];
  const to = last.index + last[0].length;
  const start = from > AROUND_CHARS ? terms.find(({ index }) => index >= from - AROUND_CHARS).index : 0;
  const end = terms.find(({ index }) => index > to + AROUND_CHARS)?.index;
  return [`${start ? "…" : ""}${text.slice(start, from)}`, element("mark", "", text.slice(from, to)), `${text.slice(to, end).trimEnd()}${end ? "…" : ""}`];
}

export function showMatches(list, { matches, match_count }, phrase, onChoice) {
  const items = (matches ?? []).map((match, index) => {
    const nth = matches.slice(0, index).filter(({ segment, channel }) => segment === match.segment && channel === match.channel).length;
    const words = Object.assign(element("span", "", ...excerpt(match.text, phrase, nth)), { dir: "auto" });
    const button = Object.assign(element("button", "", element("span", "time", clock(match.start)), words), { type: "button" });
    button.addEventListener("click", () => onChoice(match));
    return element("li", "", button);
  });
  const unlisted = match_count > items.length ? [element("li", "help", `and ${(match_count - items.length).toLocaleString("en")} more, which a longer phrase would narrow down`)] : [];
  const [first, rest] = [items.slice(0, SHOWN_AT_FIRST), items.slice(SHOWN_AT_FIRST)];
  const more = Object.assign(element("button", "more", `Show ${count(match_count - first.length, "more place")}`), { type: "button" });
  more.addEventListener("click", () => {
    list.append(...rest, ...unlisted);
    rest[0].firstChild.focus();
    more.parentNode.remove();
  });
  list.replaceChildren(...first, ...(rest.length ? [element("li", "", more)] : []));
}
