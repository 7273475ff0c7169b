// Asks for a key or a token.

import { byId } from "./dom.js";
import { signIn } from "./server.js";

const [dialog, field, problem] = ["key-dialog", "key", "key-problem"].map(byId);
const WRONG = "The server does not accept that. Check the key, or get a new token.";

/** Resolves to whether the page now holds a token. */
export function askForKey() {
  if (!dialog.open) {
    dialog.returnValue = problem.textContent = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "accepted"), { once: true });
  });
}

byId("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const secret = field.value.trim();
  field.value = problem.textContent = "";
  if (!/^[ -~]+$/.test(secret)) {
    problem.textContent = "A key has only plain letters, digits and punctuation. Copy it again.";
    return;
  }
  try {
    await signIn(secret);
    dialog.close("accepted");
  } catch (refusal) {
    problem.textContent = refusal.code === "unauthorized" ? WRONG : refusal.message;
    field.focus();
  }
});
byId("key-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => (field.value = ""));
