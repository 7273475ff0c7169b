// Starts the page: switches views, and keeps the server's state in sight.

import { askForKey, hasToken, request } from "./access.js";
import { byId, setText } from "./dom.js";
import { acceptFiles, showFileLimits } from "./files.js";
import { keepFocus } from "./focus.js";
import { followJobs, showJobsProblem, startJobsView } from "./jobs.js";
import { showStatus, showStatusProblem } from "./live.js";
import { offerLanguages, offerNames, offerTranslation } from "./options.js";
import { pausePlayback } from "./player.js";
import { clearProblems, explain, showProblem } from "./problems.js";
import { startTranscribeView } from "./transcribe.js";

const POLL_MS = { jobs: 1000, live: 1000, transcribe: 3000 };
const STATES = {
  ready: "Ready",
  warming: "Warming up",
  draining: "Shutting down",
  unhealthy: "Unhealthy",
  unreachable: "Offline",
  unauthorized: "Key needed",
};

const currentView = () => (["#jobs", "#live"].includes(location.hash) ? location.hash.slice(1) : "transcribe");
let timer;
let polls = 0;
/** Once asked, the visitor is left in peace until a key has worked again. */
let asked = false;

function showView() {
  pausePlayback();
  showProblem(byId("running-problem"));
  for (const link of document.querySelectorAll("nav a")) {
    const current = link.hash === `#${currentView()}`;
    link.setAttribute("aria-current", current && "page");
    byId(`${link.hash.slice(1)}-view`).hidden = !current;
    if (current) document.title = `${link.textContent} · Tutti`;
  }
  byId(currentView() === "jobs" ? "jobs-view" : "transcribe-view").querySelector(".options-place").append(byId("options-panel"));
}

function showState(state) {
  byId("server-state").dataset.state = state;
  setText(byId("server-state"), STATES[state] ?? "Refused");
  byId("key-open").hidden = state !== "unauthorized" && !hasToken();
  setText(byId("key-open"), hasToken() ? "Change key" : "Enter key");
}

function showAnswer(status) {
  showState(status.state);
  clearProblems(...Object.keys(STATES).filter((state) => state !== status.state), !(status.load >= 1) && "overloaded");
  setText(byId("server-model"), status.model ?? "");
  offerLanguages(status.languages);
  offerTranslation(status.translates);
  offerNames(status.finds_names);
  showFileLimits(status);
  showStatus(status);
}

async function poll() {
  clearTimeout(timer);
  const number = ++polls;
  const answer = await request("v1/status", { ask: false }).catch((error) => error);
  if (number !== polls) return;
  if (answer instanceof Error) {
    showState(answer.code);
    showStatusProblem(explain(answer));
    showJobsProblem(answer);
    if (answer.code === "unauthorized") {
      if (!asked) askForKey();
      asked = true;
      // There is nothing to learn until a key is given.
      return;
    }
  } else {
    asked = false;
    showAnswer(answer);
    if (!answer.jobs) showJobsProblem({ code: "jobs_off" });
    else if (currentView() === "jobs") await followJobs();
  }
  if (number === polls && !document.hidden) timer = setTimeout(poll, POLL_MS[currentView()]);
}

addEventListener("hashchange", () => {
  showView();
  poll();
});
document.addEventListener("visibilitychange", poll);
byId("key-open").addEventListener("click", askForKey);
byId("key-dialog").addEventListener("close", () => {
  asked = true;
  poll();
});
keepFocus();
showView();
acceptFiles();
startTranscribeView();
startJobsView();
poll();
