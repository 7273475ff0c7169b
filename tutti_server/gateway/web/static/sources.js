// Where a player gets its audio. Each function gives the sources to try, in turn.

import { hasToken, request } from "./access.js";
import { ROOT } from "./server.js";

/** Any browser that opens one of these keeps its clock. A video may open and stay silent. */
const PLAIN_AUDIO = /\.(wav|mp3|flac|m4a|ogg|opus)$/i;
/** A larger file is sent to be converted only if the browser cannot open it. */
const LARGE_BYTES = 50e6;
/** The server may first have to convert hours of audio. */
const AS_AUDIO = { read: (response) => response.blob(), timeoutMs: 1_800_000 };

export function sourcesOfJob(path) {
  const whole = () => request(`${path}/audio?format=mp3`, AS_AUDIO);
  // An audio element can ask for ranges, but cannot send a token.
  return hasToken() ? [whole] : [() => new URL(`${path}/audio`, ROOT), whole];
}

export function sourcesOfFile(file, track = null) {
  const converted = () => request(`page/audio${track === null ? "" : `?track=${track}`}`, { method: "POST", body: file, ...AS_AUDIO });
  const mayPlay = track === null && (PLAIN_AUDIO.test(file.name) || file.size > LARGE_BYTES);
  return mayPlay ? [() => file, converted] : [converted];
}
