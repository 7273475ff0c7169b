// Transcripts as files, or on the clipboard. Plain text needs no server; subtitles and paragraphs are shaped there.

import { request } from "./access.js";
import { element } from "./dom.js";
import { lineChars } from "./options.js";
import { onPress } from "./problems.js";
import { NAME_CHARS } from "./voices.js";

const ENDINGS = { text: ".txt", paragraphs: " (paragraphs).txt", srt: ".srt", vtt: ".vtt", json: ".json", wav: ".wav" };
/** Only these are taken off a name, since the ".2 final" of "v1.2 final" is no extension. */
const MEDIA_EXTENSION = /\.(3g[p2]|aac|e?ac3|aif[cf]?|amr|ape|au|avi|caf|flac|flv|gsm|m4[abv]|mk[av]|mov|mp[234]|mpe?g|og[agv]|opus|m?ts|wave?|web[am]|wm[av]|wv)$/i;
const FEEDBACK_MS = 4000;

export const AS_FILE = { read: (response) => response.blob(), timeoutMs: 300_000 };

/** Give a card a button for each format, and for any `more`. `download(format)` saves one. */
export function offerFormats(card, download, more = []) {
  for (const name of ["Text", "Paragraphs", "SRT", "VTT", ...more]) {
    const [format, button] = [name.toLowerCase(), Object.assign(element("button", "", name), { type: "button" })];
    button.dataset.format = format;
    button.setAttribute("aria-label", `Download ${name === name.toUpperCase() ? name : format}`);
    onPress(button, card.querySelector(".problem"), () => download(format));
    card.querySelector(".formats").append(button);
  }
}

/** The query for a document that labels its speakers as the page does. */
export function layoutOf(review, format) {
  const names = [...review.speaking].map(([key, voice]) => ["speaker_name", `${key}=${review.voices.label(voice).slice(0, NAME_CHARS)}`]);
  return new URLSearchParams([["format", format], ["line_chars", lineChars()], ...names]);
}

/** The server's routes for the page take finals, and an entry may be a turn or a partial. */
export const asFinal = (entry) => ({ segment: 0, reason: "end", words: [], ...entry, original: undefined });

export async function formatted(review, format, finals = review.lines.finals) {
  if (format === "text") return review.plainText(finals);
  return request(`page/format?${layoutOf(review, format)}`, { method: "POST", body: JSON.stringify(finals.map(asFinal)), ...AS_FILE });
}

export function save(name, format, content) {
  // With a type of its own, a browser may change the extension.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const download = (name.replace(MEDIA_EXTENSION, "").replace(/[.…]+$/, "") || "transcript") + ENDINGS[format];
  Object.assign(element("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `feedback` says how it went. */
export async function copy(text, review, feedback) {
  try {
    await navigator.clipboard.writeText(text);
    feedback.textContent = "Copied";
  } catch {
    // There is no clipboard on an insecure origin.
    review.node.closest("details")?.setAttribute("open", "");
    getSelection().selectAllChildren(review.node.querySelector(".lines"));
    feedback.textContent = "Selected: use your browser's Copy";
  }
  setTimeout(() => feedback.replaceChildren(), FEEDBACK_MS);
}
