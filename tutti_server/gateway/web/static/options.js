// The options form, which both views share and the browser remembers.
//
// A recording or a file keeps the options that it began with, also when it is tried again. Only if the server has
// refused them, and so has written no word with them, does it read the form anew.

import { byId, setText } from "./dom.js";
import { languageName } from "./format.js";
import { clearProblems } from "./problems.js";
import { keep, kept } from "./storage.js";

const form = byId("options");
const { language, line_chars: lineField } = form.elements;
const keepAudio = byId("keep-audio");
let listed = "";

function chosen() {
  const data = new FormData(form);
  const values = Object.fromEntries([...data].filter(([, value]) => value.trim()));
  return { ...values, ...(data.has("redact") && { redact: data.getAll("redact") }) };
}

const listOf = (text, separator) => text.split(separator).map((each) => each.trim()).filter(Boolean);

function common() {
  const { hint = "", replace = "", turns, track, split_channels, ...options } = chosen();
  delete options.line_chars;
  options.hint = listOf(hint, /[,\n\t]/);
  options.replace = listOf(replace, "\n");
  return { options, turns, track, split_channels };
}

export function liveOptions() {
  const { options, turns } = common();
  return { ...options, turns };
}

export function fileOptions() {
  const { options, track, split_channels = "auto" } = common();
  return { ...options, split_channels, ...(track && { track }) };
}

export function jobOptions() {
  return { ...fileOptions(), ...(keepAudio.checked && !keepAudio.disabled && { keep_audio: true }) };
}

export const lineChars = () => Math.round(Math.min(lineField.max, Math.max(lineField.min, lineField.value || lineField.placeholder)));

/** While words are arriving, the form shows the options that they have. */
export function lockOptions(locked) {
  // Unlike `disabled`, this leaves the fields' values in the form's data.
  form.inert = locked;
  byId("options-locked").hidden = !locked;
}

/** A box that is ticked stays in sight, so that it can be unticked. */
export function offerTranslation(translates) {
  byId("translate").hidden = !(translates?.length ?? translates) && !form.elements.translate.checked;
}

export function offerNames(findsNames) {
  byId("names-lacking").hidden = findsNames !== false;
}

/** List the model's languages. One that was chosen stays, so that the server can say that it lacks it. */
export function offerLanguages(codes, current = language.value) {
  if (listed === String(codes) && current === language.value) return;
  listed = String(codes);
  const options = [...new Set([...codes, current])].filter(Boolean).map((code) => new Option(languageName(code), code));
  language.replaceChildren(language.options[0], ...options.sort((one, other) => one.text.localeCompare(other.text)));
  language.value = current;
}

function remember() {
  const count = Object.keys(chosen()).length;
  keep("options", count ? chosen() : null);
  setText(byId("options-count"), count ? `${count} set` : "");
  keep("keep-audio", keepAudio.checked || null);
  keepAudio.disabled = "redact" in chosen();
  setText(byId("keep-audio-help"), keepAudio.disabled ? "Not while anything is hidden: the audio would give it away." : "To listen to it later. It is deleted with its job.");
  clearProblems("bad_option");
}

const [saved = {}] = kept("options");
offerLanguages([], saved.language ?? "");
for (const field of form.elements) {
  if (field.type === "checkbox") field.checked = [saved[field.name]].flat().includes(field.value);
  else if (field.name in saved) field.value = saved[field.name];
}
keepAudio.checked = kept("keep-audio").length > 0;
remember();
for (const each of [form, keepAudio]) each.addEventListener("input", remember);
form.addEventListener("submit", (event) => event.preventDefault());
byId("options-reset").addEventListener("click", () => {
  form.reset();
  remember();
});
