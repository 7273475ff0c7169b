// Requests to the server's HTTP routes. Each throws a TuttiError.

import { TuttiError } from "./tutti-asr/index.js";

// Relative to this file, so that a proxy may add a path prefix.
export const ROOT = new URL("../", import.meta.url);
const TIMEOUT_MS = 10_000;

export const unreachable = () => new TuttiError("unreachable", "the server cannot be reached");

function refusal(status, text) {
  try {
    const { code, message } = JSON.parse(text);
    if (code) return new TuttiError(code, message);
  } catch {
    // A proxy's error page.
  }
  return status === 413 ? new TuttiError("too_large", "a proxy refuses a file this large") : unreachable();
}

/** Resolves to what `read` makes of the response: by default, its JSON. */
export async function send(path, token, { read = (response) => response.json(), headers, timeoutMs = TIMEOUT_MS, ...options } = {}) {
  try {
    const response = await fetch(new URL(path, ROOT), {
      ...options,
      headers: { ...headers, ...(token && { Authorization: `Bearer ${token}` }) },
      cache: "no-store",
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (!response.ok) throw refusal(response.status, await response.text());
    return await read(response);
  } catch (error) {
    throw error instanceof TuttiError ? error : unreachable();
  }
}

/**
 * Post a file, with `options` as a form's fields, and resolve to the answer's text. Unlike fetch, this can tell
 * `onSent` the share that has gone. `onLine` gets each line of the answer as it arrives.
 */
export async function upload(path, token, { file, options, signal, onSent, onLine }) {
  // XMLHttpRequest would blame the network.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new TuttiError("bad_audio", "it cannot be read; it may be a folder, or have been moved");
  });
  if (!file.size) throw new TuttiError("bad_audio", "the file is empty");
  signal.throwIfAborted();
  const [request, form] = [new XMLHttpRequest(), new FormData()];
  for (const [name, value] of Object.entries(options)) for (const each of [value].flat()) form.append(name, each);
  form.append("file", file);
  request.open("POST", new URL(path, ROOT));
  if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
  request.upload.onprogress = ({ loaded, total }) => onSent(loaded / total);
  let readTo = 0;
  request.onprogress = () => {
    if (request.status !== 200) return;
    const text = request.responseText;
    for (let end; (end = text.indexOf("\n", readTo)) >= 0; readTo = end + 1) onLine?.(text.slice(readTo, end));
  };
  signal.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(form);
  });
  signal.throwIfAborted();
  if (![200, 202].includes(request.status)) throw refusal(request.status, request.responseText);
  request.onprogress();
  return request.responseText;
}
