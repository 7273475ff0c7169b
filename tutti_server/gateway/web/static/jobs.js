// The jobs view: files that the server keeps and works through, whether or not this page stays open.

import { request, visitor } from "./access.js";
import { byId } from "./dom.js";
import { count } from "./format.js";
import { JobCard, isFinished } from "./job.js";
import { onPress, showProblem } from "./problems.js";
import { Upload, countUploads, removeUploads, stopUploads } from "./uploads.js";

const PAGE_JOBS = 50;

const list = byId("jobs");
const cards = new Map();
/** The unfinished jobs that this page has made. */
const own = new Set();
/** The `after` of each page of the list past the first, up to the one on show. */
let cursors = [];
let nextCursor = null;
/** The cursors of the page that the visitor has asked for, until it comes. */
let turning = null;
/** A file that is added alone shows its words at once. */
let idToOpen = null;
/** An answer counts only if nothing was asked, and no key was changed, since its question. */
let questions = 0;

function showStopAll() {
  byId("jobs-stop").hidden = countUploads() + own.size < 2;
}

function showPage({ jobs, next }) {
  nextCursor = next;
  byId("jobs-older").hidden = !next;
  byId("jobs-newer").hidden = !cursors.length;
  const ids = new Set(jobs.map(({ id }) => id));
  for (const [id, card] of cards) {
    if (ids.has(id)) continue;
    card.node.remove();
    cards.delete(id);
  }
  jobs.forEach((job, index) => {
    if (!cards.has(job.id)) {
      cards.set(job.id, new JobCard(job, refreshJobs));
      list.insertBefore(cards.get(job.id).node, list.children[index] ?? null);
    }
    cards.get(job.id).show(job);
    if (job.id === idToOpen) {
      cards.get(job.id).open();
      idToOpen = null;
    }
    if (isFinished(job)) own.delete(job.id);
  });
  showStopAll();
}

async function fetchPage(wanted, options) {
  const question = ++questions;
  const page = await request(`v1/jobs?limit=${PAGE_JOBS}${wanted.length ? `&after=${wanted.at(-1)}` : ""}`, options);
  if (question !== questions) return;
  cursors = wanted;
  showPage(page);
}

/** The page's own poll tells of a server that is gone. */
export async function refreshJobs() {
  await fetchPage(turning ?? cursors, { ask: false }).catch(() => {});
}

export async function followJobs() {
  for (const card of cards.values()) await card.follow();
}

async function turnTo(wanted) {
  try {
    await fetchPage((turning = wanted));
  } finally {
    turning = null;
  }
  scrollTo(0, 0);
}

export function submitFiles(files, limitBytes) {
  location.hash = "jobs";
  async function onJob({ id }) {
    own.add(id);
    cursors = [];
    if (files.length === 1) idToOpen = id;
    await refreshJobs();
  }
  for (const file of files) new Upload(file, { limitBytes, onJob, onChange: showStopAll });
}

async function stopAll() {
  stopUploads();
  for (const id of own) {
    await request(`v1/jobs/${id}/cancel`, { method: "POST" }).catch((error) => error.code === "no_such_job" || Promise.reject(error));
    own.delete(id);
  }
  await refreshJobs();
}

export function startJobsView() {
  byId("jobs-choose").addEventListener("click", () => byId("file").click());
  onPress(byId("jobs-stop"), byId("jobs-problem"), stopAll);
  onPress(byId("jobs-older"), byId("pages-problem"), () => turnTo([...cursors, nextCursor]));
  onPress(byId("jobs-newer"), byId("pages-problem"), () => turnTo(cursors.slice(0, -1)));
  visitor.addEventListener("change", () => {
    const removed = removeUploads();
    showProblem(byId("jobs-problem"), removed && new Error(`the key changed before ${count(removed, "file")} could be uploaded`));
    questions++;
    cursors = [];
    own.clear();
    showPage({ jobs: [], next: null });
  });
  addEventListener("beforeunload", (event) => countUploads() && event.preventDefault());
}
