// Starts the page: switches views, and keeps the server's state in sight.

import { byId, setText } from "./dom.js";
import { showJobs, startJobsView } from "./jobs.js";
import { askForKey } from "./key-dialog.js";
import { showStatus, showStatusProblem } from "./live.js";
import { fetchStatus } from "./server.js";
import { startTranscribeView } from "./transcribe.js";

const POLL_MS = { jobs: 1000, live: 1000, transcribe: 5000 };
const STATES = {
  ready: "Ready",
  warming: "Warming up",
  draining: "Shutting down",
  unhealthy: "Unhealthy",
  offline: "Offline",
  unauthorized: "Key needed",
};

const currentView = () => (["#jobs", "#live"].includes(location.hash) ? location.hash.slice(1) : "transcribe");
let timer;
let polls = 0;

function showView() {
  for (const link of document.querySelectorAll("nav a")) {
    const current = link.hash === `#${currentView()}`;
    link.setAttribute("aria-current", current && "page");
    byId(`${link.hash.slice(1)}-view`).hidden = !current;
    if (current) document.title = `${link.textContent} · Tutti`;
  }
}

function showState(state) {
  byId("server-state").dataset.state = state;
  setText(byId("server-state"), STATES[state] ?? "Refused");
  byId("key-open").hidden = state !== "unauthorized";
}

/** Resolves to the server's state. */
async function poll() {
  clearTimeout(timer);
  const number = ++polls;
  const answer = await fetchStatus().catch((refusal) => refusal);
  const refused = answer instanceof Error;
  const state = refused ? answer.code : answer.state;
  if (number !== polls) return state;
  // Without a key there is nothing to learn until one is given.
  if (!document.hidden && state !== "unauthorized") timer = setTimeout(poll, POLL_MS[currentView()]);
  showState(state);
  if (refused) {
    showStatusProblem(answer.message);
  } else {
    setText(byId("server-model"), answer.model ?? "");
    showStatus(answer);
    showJobs(answer);
  }
  return state;
}

addEventListener("hashchange", () => {
  showView();
  poll();
});
document.addEventListener("visibilitychange", poll);
byId("key-open").addEventListener("click", askForKey);
byId("key-dialog").addEventListener("close", poll);
showView();
startTranscribeView();
startJobsView();
if ((await poll()) === "unauthorized") askForKey();
