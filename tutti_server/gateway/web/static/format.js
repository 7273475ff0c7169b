// Figures as people read them.

/** 1:05, or 1:01:05 past the hour. */
export function clock(seconds) {
  const whole = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}`;
}

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export const percent = (share) => `${Math.round(share * 100)}%`;

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const date = (unixS) => new Date(unixS * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** The server's messages have no capital and no full stop. */
export const sentence = (text) => text.replace(/^\p{Ll}(?!\S*\/)/u, (first) => first.toUpperCase()).replace(/[^.!?]$/, "$&.");

const HIDDEN = { identifiers: "personal details", names: "people and places" };
/** What the option `redact` has hidden. */
export const redaction = (kinds) => (kinds?.length ? `Redacted: ${[kinds].flat().map((kind) => HIDDEN[kind] ?? kind).join(", ")}` : "Not redacted");

const languageNames = new Intl.DisplayNames("en", { type: "language" });

export const languageName = (code) => languageNames.of(code);
