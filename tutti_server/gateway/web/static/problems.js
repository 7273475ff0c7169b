// Shows an error where the action was, in the page's own words, for as long as it is true.

import { setText } from "./dom.js";
import { sentence } from "./format.js";

const NO_ROOM = "The server has no room left. Delete some jobs, or tell whoever runs it.";
const BROKEN = "Something has gone wrong on the server. Whoever runs it will find the cause in its log.";
const REASONS = {
  unreachable: "The server cannot be reached. Check your network, and that it is running.",
  unauthorized: "This server needs a key.",
  forbidden: "The server does not allow this. Your token may be only for streams, or this address may need a key.",
  warming: "The server is still loading its model. Try again in a moment.",
  draining: "The server is shutting down. Try again in a moment.",
  unhealthy: "The server's model has stopped answering. Its log has the details.",
  overloaded: "The server is full. Try again in a moment.",
  refused: "The server refused the stream. Your key may be at its limit of sessions, or a proxy may block WebSockets.",
  key_limit: "Your key has used its share of the server. Try again when something of yours has finished, or delete some jobs.",
  queue_full: "Too many jobs are waiting. Try again when some have finished.",
  idle: "Nothing reached the server for too long. Check your network, and try again.",
  jobs_off: "This server keeps no jobs. Use Transcribe, one file at a time.",
  no_such_job: "This job is gone. It was deleted, or has expired.",
  not_done: "This job has not finished yet.",
  no_audio: "This job's audio was not kept.",
  audio_lost: "The server has lost this job's audio. Add the file again.",
  crashed: "This file made the server fail several times. Convert it to another format, and add it again.",
  model_error: "The server's model could not transcribe this.",
  unsupported_language: "This server has no model for the language that was spoken.",
  data_full: NO_ROOM,
  disk_full: NO_ROOM,
  storage: BROKEN,
  database_damaged: BROKEN,
  internal: BROKEN,
};
/** A refusal names options as a program would. The first pattern that fits it gives the page's words. */
const OPTION_REASONS = [
  [/^redact=names\b/, "This server is not set up to hide people and places. Untick that under Options, or ask whoever runs it."],
  [/^redact\b/, "Hiding works only in English. Choose English as the language under Options, or untick what you hide."],
  [/^spoken_punctuation\b/, "Spoken punctuation works only in English. Choose English as the language under Options, or untick it."],
  [/^replace ['"](.*)['"] is not valid/, "The spelling “$1” needs what is heard, a colon, and what to write. Change it under Options."],
  [/^replace ['"](.*)['"] is longer/, "The spelling that begins “$1” is too long. Shorten it under Options."],
  [/^replace ['"](.*)['"] is for/, "The spelling “$1” is for the same words as another. Remove one under Options."],
  [/^replace\b/, "This server cannot use so many spellings. Remove some under Options."],
  [/\btranslate\b(?!,)/, "This server cannot translate this. Untick the translation under Options."],
  [/^numerals\b/, "“Write numbers as digits” does not work in this language. Choose another under Options, or untick it."],
  [/^fillers\b/, "“Leave out ‘um’ and ‘uh’” does not work in this language. Choose another under Options, or untick it."],
  [/\bhint '(.*)' is longer/, "The hint that begins “$1” is too long. Shorten it under Options."],
  [/\bhint '(.*?)':/, "This server cannot use the hint “$1”. Change it or remove it under Options."],
  [/\bhints?\b/, "This server cannot use so many hints. Remove some under Options."],
  [/\bspeakers apart\b/, "This server cannot tell speakers apart. Untick that under Options."],
  [/\blanguage\b/, "This server does not know the language that you chose. Choose another under Options."],
  [/^track\b/, "The audio track must be a number from 0 to 255. Change it under Options."],
];

export function explain({ code, message }) {
  if (code === "bad_option") {
    const [pattern, words] = OPTION_REASONS.find(([each]) => each.test(message)) ?? [];
    if (pattern) return message.match(pattern)[0].replace(pattern, words);
  }
  if (code === "unsupported_language" && /\bredact\b/.test(message)) return "This is left out, since it does not seem to be English, and hiding works only in English.";
  return REASONS[code] ?? sentence(message.replace("the option track picks another", "you can pick another under Options").replace("; the events say why", ""));
}

/** With no `error`, it empties the notice. */
export function showProblem(notice, error, { scroll = true } = {}) {
  const shown = error && error.name !== "AbortError";
  notice.dataset.code = shown ? error.code : "";
  setText(notice, shown ? explain(error) : "");
  if (shown && scroll) notice.scrollIntoView({ block: "nearest" });
}

export function clearProblems(...codes) {
  for (const notice of document.querySelectorAll("[data-code]")) if (codes.includes(notice.dataset.code)) showProblem(notice);
}

/** Have a button `act`, and `notice` tell if that fails. */
export function onPress(button, notice, act) {
  button.addEventListener("click", async ({ detail: clicks }) => {
    // The second half of a double click would land on whatever took the button's place.
    if (clicks > 1) return;
    showProblem(notice);
    try {
      await act();
    } catch (error) {
      showProblem(notice, error);
    }
  });
}
