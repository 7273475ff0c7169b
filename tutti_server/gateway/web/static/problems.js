// Shows an error where the action was, in plain words, for as long as it is true.

import { setText } from "./dom.js";
import { sentence } from "./format.js";

const REASONS = {
  unreachable: "The server cannot be reached. Check your network, and that it is running.",
  unauthorized: "This server needs a key.",
  warming: "The server is still loading its model. Try again in a moment.",
  draining: "The server is shutting down. Try again in a moment.",
  unhealthy: "The server's model has stopped answering. Its log has the details.",
  overloaded: "The server is full. Try again in a moment.",
  refused: "The server refused the stream. Your key may be at its limit of sessions, or a proxy may block WebSockets.",
};

export function explain({ code, message }) {
  return REASONS[code] ?? sentence(code === "bad_option" ? `the server refused an option: ${message}` : message);
}

/** With no `error`, it empties the notice. */
export function showProblem(notice, error) {
  const shown = error && error.name !== "AbortError";
  notice.dataset.code = shown ? error.code : "";
  setText(notice, shown ? explain(error) : "");
  if (shown) notice.scrollIntoView({ block: "nearest" });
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
