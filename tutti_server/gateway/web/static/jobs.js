// The jobs view: files that the server keeps and works through, whether or not this page stays open.

import { askForKey, request, visitor } from "./access.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";
import { JobCard, isFinished } from "./job.js";
import { explain, onPress, showProblem } from "./problems.js";
import { Upload, countUploads, removeUploads, stopUploads } from "./uploads.js";

const PAGE_JOBS = 50;
const TYPING_MS = 250;
/** A search costs the server more than a list does, so it is repeated less often. */
const SEARCH_AGAIN_MS = 10_000;

const [list, search] = ["jobs", "jobs-search"].map(byId);
const cards = new Map();
/** By the job's id, the files that this page has uploaded. They can be played without the server. */
const files = new Map();
/** The `after` of each page of the list past the first, up to the one on show. */
let cursors = [];
let nextCursor = null;
/** The cursors of the page that the visitor has asked for, until it comes. */
let turning = null;
/** A file that is added alone shows its words at once. */
let idToOpen = null;
let anyUnfinished = false;
/** An answer counts only if nothing was asked, and no key was changed, since its question. */
let questions = 0;
let searchedAtMs = -Infinity;
let shownPhrase = "";
let typing;

function showStopAll() {
  byId("jobs-stop").hidden = !countUploads() && !anyUnfinished;
}

/** With no cards to show, `title` and `help` say why. */
function showPlaceholder(title, help = "", { needsKey = false } = {}) {
  byId("jobs-none").hidden = cards.size > 0;
  setText(byId("jobs-none").querySelector("h2"), title);
  setText(byId("jobs-none").querySelector("p"), help);
  byId("jobs-key").hidden = !needsKey;
}

function showPage({ jobs, next }, phrase) {
  nextCursor = next;
  byId("jobs-older").hidden = !next;
  byId("jobs-newer").hidden = !cursors.length;
  const ids = new Set(jobs.map(({ id }) => id));
  for (const [id, card] of cards) {
    if (ids.has(id)) continue;
    // A correction of its last match must not take an open transcript away.
    if (phrase && phrase === shownPhrase && card.isOpen) {
      card.showMatches({}, phrase);
      continue;
    }
    card.remove();
    cards.delete(id);
  }
  jobs.forEach((job, index) => {
    if (!cards.has(job.id)) {
      cards.set(job.id, new JobCard(job, refreshJobs, files.get(job.id)));
      list.insertBefore(cards.get(job.id).node, list.children[index] ?? null);
    }
    cards.get(job.id).show(job);
    cards.get(job.id).showMatches(job, phrase);
    if (job.id === idToOpen) {
      cards.get(job.id).open();
      idToOpen = null;
    }
  });
  shownPhrase = phrase;
  anyUnfinished = !jobs.every(isFinished);
  showStopAll();
  showProblem(byId("list-problem"));
  setText(byId("jobs-found"), phrase && jobs.length ? `Found in ${count(jobs.length, "job")}${next || cursors.length ? " on this page" : ""}` : "");
  if (phrase) showPlaceholder(`Nothing matches “${phrase}”`, "A search finds whole words in the order that you type them, or any part of a name.");
  else showPlaceholder("No jobs yet", "Add recordings, or drop them anywhere on this page.");
}

/** The list could not be had, so what is on show may be out of date. */
export function showJobsProblem(error) {
  for (const card of cards.values()) card.showState({ isKnown: false });
  showProblem(byId("list-problem"), cards.size && error, { scroll: false });
  if (error.code === "unauthorized") showPlaceholder("Your jobs need your key", "Each key has its own jobs.", { needsKey: true });
  else showPlaceholder(error.code === "jobs_off" ? "No jobs here" : "The jobs cannot be listed", explain(error));
}

async function fetchPage(wanted, options) {
  const [question, phrase] = [++questions, search.value.trim()];
  const query = new URLSearchParams({ limit: PAGE_JOBS, ...(wanted.length && { after: wanted.at(-1) }), ...(phrase && { search: phrase }) });
  try {
    const page = await request(`v1/jobs?${query}`, { ...options, ...(phrase && { timeoutMs: 300_000 }) });
    if (question !== questions) return;
    [cursors, searchedAtMs] = [wanted, performance.now()];
    showPage(page, phrase);
  } catch (error) {
    if (question === questions) throw error;
  }
}

async function refreshJobs() {
  await fetchPage(turning ?? cursors, { ask: false }).catch(showJobsProblem);
}

/** Call with each answer of /v1/status, while the view is on show. */
export async function followJobs() {
  if (!search.value.trim() || performance.now() - searchedAtMs > SEARCH_AGAIN_MS) await refreshJobs();
  for (const card of cards.values()) await card.follow();
}

async function turnTo(wanted) {
  shownPhrase = "";
  try {
    await fetchPage((turning = wanted));
  } finally {
    turning = null;
  }
  scrollTo(0, 0);
}

export function submitFiles(chosen, limitBytes) {
  location.hash = "jobs";
  search.value = "";
  async function onJob({ id }, file) {
    files.set(id, file);
    cursors = [];
    if (chosen.length === 1) idToOpen = id;
    await refreshJobs();
  }
  for (const file of chosen) new Upload(file, { limitBytes, onJob, onChange: showStopAll });
}

/** On every page of the list. Those that wait come first, or each would start as another is stopped. */
async function unfinishedIds() {
  const ids = new Set();
  for (const state of ["queued", "running"]) {
    for (let after = ""; after !== null; ) {
      const { jobs, next } = await request(`v1/jobs?state=${state}&limit=1000${after && `&after=${after}`}`);
      for (const { id } of jobs) ids.add(id);
      after = next;
    }
  }
  return ids;
}

async function stopAll() {
  if (!confirm("Stop every upload and every unfinished job? The words so far are kept.")) return;
  stopUploads();
  for (const id of await unfinishedIds()) {
    await request(`v1/jobs/${id}/cancel`, { method: "POST" }).catch((error) => error.code === "no_such_job" || Promise.reject(error));
  }
  await refreshJobs();
}

export function startJobsView() {
  byId("jobs-choose").addEventListener("click", () => byId("file").click());
  byId("jobs-key").addEventListener("click", askForKey);
  onPress(byId("jobs-stop"), byId("jobs-problem"), stopAll);
  onPress(byId("jobs-older"), byId("pages-problem"), () => turnTo([...cursors, nextCursor]));
  onPress(byId("jobs-newer"), byId("pages-problem"), () => turnTo(cursors.slice(0, -1)));
  search.addEventListener("input", () => {
    [cursors, searchedAtMs] = [[], performance.now()];
    clearTimeout(typing);
    typing = setTimeout(refreshJobs, TYPING_MS);
  });
  visitor.addEventListener("change", () => {
    const removed = removeUploads();
    showProblem(byId("jobs-problem"), removed && new Error(`the key changed before ${count(removed, "file")} could be uploaded`));
    questions++;
    [cursors, search.value] = [[], ""];
    files.clear();
    byId("name-dialog").close();
    showPage({ jobs: [], next: null }, "");
    showPlaceholder("Loading the jobs…");
  });
  addEventListener("beforeunload", (event) => countUploads() && event.preventDefault());
}
