// Holds the visitor's key, in memory only, and keeps a token fresh with it. Asks when it has neither.

import { byId } from "./dom.js";
import { explain } from "./problems.js";
import { send } from "./server.js";

const TOKEN_TTL_S = 3600;
const WRONG = "The server does not accept that. Check the key, or get a new token.";

const [dialog, field, problem] = ["key-dialog", "key", "key-problem"].map(byId);

/** Fires `change` when the page may have become someone else's. */
export const visitor = new EventTarget();
let key = null;
let token = null;

export const hasToken = () => token !== null;

function hold(newKey, newToken) {
  [key, token] = [newKey, newToken];
  visitor.dispatchEvent(new Event("change"));
}

const makeToken = async (secret) => (await send(`v1/tokens?ttl_s=${TOKEN_TTL_S}`, secret, { method: "POST" })).token;

async function signIn(secret) {
  try {
    hold(secret, await makeToken(secret));
  } catch (error) {
    if (error.code !== "forbidden") throw error;
    // What cannot make tokens is itself one.
    await send("v1/status", secret);
    hold(null, secret);
  }
}

/** Replace the token that the server has refused, or else drop it. */
async function renew(refused) {
  const renewed = key && (await makeToken(key).catch((error) => (error.code === "unauthorized" ? null : Promise.reject(error))));
  if (token !== refused) return;
  if (renewed) token = renewed;
  else hold(null, null);
}

/** Resolves to whether a key or a token was given. */
export function askForKey() {
  if (!dialog.open) {
    dialog.returnValue = problem.textContent = "";
    byId("key-title").textContent = hasToken() ? "Use another key" : "This server needs a key";
    byId("key-forget").hidden = !hasToken();
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "accepted"), { once: true });
  });
}

/** Resolves to `attempt(token)`. If the token is refused, it tries once more with a new one. */
export async function authorized(attempt, { ask = true } = {}) {
  const used = token;
  try {
    return await attempt(used);
  } catch (error) {
    if (error.code !== "unauthorized") throw error;
    if (used) await renew(used);
    if (!hasToken() && !(ask && (await askForKey()))) throw error;
    return attempt(token);
  }
}

/** `send`, as the visitor. What the page does by itself passes `ask: false`. */
export const request = (path, { ask, ...options } = {}) => authorized((bearer) => send(path, bearer, options), { ask });

/** A token that the server has just accepted, or null where it has no keys. */
export const workingToken = () => authorized((bearer) => send("v1/status", bearer).then(() => bearer));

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
  } catch (error) {
    problem.textContent = error.code === "unauthorized" ? WRONG : explain(error);
    field.focus();
  }
});
byId("key-forget").addEventListener("click", () => {
  hold(null, null);
  dialog.close();
});
byId("key-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => (field.value = ""));
