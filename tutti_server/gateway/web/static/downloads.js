// Transcripts as files. Plain text needs no server; subtitles and paragraphs are shaped there, as a job's are.

import { request } from "./access.js";
import { element } from "./dom.js";
import { CHANNEL_NAMES, runsOf } from "./lines.js";

const ENDINGS = { text: ".txt", paragraphs: " (paragraphs).txt", srt: ".srt", vtt: ".vtt", json: ".json", wav: ".wav" };
/** Only these are taken off a name, since the ".2 final" of "v1.2 final" is no extension. */
const MEDIA_EXTENSION = /\.(3g[p2]|aac|e?ac3|aif[cf]?|amr|ape|au|avi|caf|flac|flv|gsm|m4[abv]|mk[av]|mov|mp[234]|mpe?g|og[agv]|opus|m?ts|wave?|web[am]|wm[av]|wv)$/i;

export const AS_FILE = { read: (response) => response.blob(), timeoutMs: 300_000 };

export function plainText(finals, channelNames) {
  const runs = finals.flatMap((final) => runsOf(final, channelNames));
  return runs.map(({ label, text }) => `${label && `[${label}] `}${text}\n`).join("");
}

export async function formatted(finals, format, channelNames = CHANNEL_NAMES) {
  if (format === "text") return plainText(finals, channelNames);
  const query = new URLSearchParams([["format", format], ...channelNames.map((name) => ["channel_name", name])]);
  const body = JSON.stringify(finals.map((final) => ({ segment: 0, reason: "end", words: [], ...final })));
  return request(`page/format?${query}`, { method: "POST", body, ...AS_FILE });
}

export function save(name, format, content) {
  // With a type of its own, a browser may change the extension.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const download = (name.replace(MEDIA_EXTENSION, "") || "transcript") + ENDINGS[format];
  Object.assign(element("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
