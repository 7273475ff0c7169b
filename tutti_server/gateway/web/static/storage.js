// What the page keeps in this browser. Storage may be full or switched off, so nothing here throws.

import { ROOT } from "./server.js";

const PREFIX = `tutti:${ROOT.pathname}:`;

/** Returns whether it is kept. A `value` of null removes it. */
export function keep(name, value) {
  try {
    if (value === null) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/** Tells `listener` the name and the value of what another tab changes. */
export function onKeptElsewhere(listener) {
  addEventListener("storage", ({ key, newValue }) => key?.startsWith(PREFIX) && listener(key.slice(PREFIX.length), JSON.parse(newValue)));
}

/** The values whose names start with `start`, in the order of their names. */
export function kept(start) {
  try {
    const names = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX + start));
    return names.sort().map((name) => JSON.parse(localStorage.getItem(name)));
  } catch {
    return [];
  }
}
