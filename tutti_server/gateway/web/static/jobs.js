// The jobs view: files that the server keeps and works through, whether or not this page stays open.

import { byId, element, setText } from "./dom.js";
import { clock, percent } from "./format.js";
import { askForKey } from "./key-dialog.js";
import { ROOT, Refusal, authorization } from "./server.js";

/** A larger file given to the transcribe view goes as a job. */
const LARGE_MEGABYTES = 5;
const DOWNLOADS = { text: "txt", srt: "srt", vtt: "vtt", json: "json" };
const STATES = { done: "Done", failed: "Failed", cancelled: "Cancelled" };

const [list, problem, picker] = ["jobs", "jobs-problem", "jobs-file"].map(byId);
const cards = new Map();
let available = false;
let uploads = 0;
/** A list that was asked for before a change here is out of date. */
let changes = 0;

const warn = (error) => error.name === "AbortError" || setText(problem, error.message);
const isFinished = ({ state }) => state in STATES;

function refusalOf(status, text) {
  if (status === 401) return new Refusal("unauthorized");
  try {
    const { code, message } = JSON.parse(text);
    if (code) return new Refusal(code, `The server says: ${message}.`);
  } catch {
    // A proxy's error page.
  }
  return status === 413 ? new Refusal("too_large", "A proxy refuses a file this large.") : new Refusal("offline");
}

async function request(path, { method, headers, signal } = {}) {
  const options = { method, headers: { ...authorization(), ...headers }, signal, cache: "no-store" };
  const response = await fetch(new URL(`v1/jobs${path}`, ROOT), options).catch((error) => {
    throw signal?.aborted ? error : new Refusal("offline");
  });
  if (!response.ok) throw refusalOf(response.status, await response.text());
  return response;
}

class Card {
  node = byId("job-template").content.firstElementChild.cloneNode(true);
  job = null;
  #upload = new XMLHttpRequest();
  #following = null;
  #lastEventId = "0";

  constructor(name) {
    this.#part("h2").textContent = this.name = name;
    this.#onClick(".cancel", () => (this.job ? this.#cancel() : this.#upload.abort()));
    this.#onClick(".delete", () => this.#delete());
    for (const format in DOWNLOADS) this.#onClick(`[data-format="${format}"]`, () => this.#download(format));
    this.#part("details").addEventListener("toggle", () => this.#follow());
  }

  /** Unlike fetch, this tells how much has gone. Resolves to the job, or to null if it was cancelled. */
  async upload(file, options) {
    const [upload, headers] = [this.#upload, authorization()];
    upload.open("POST", new URL(`v1/jobs?${new URLSearchParams([["name", file.name], ...options])}`, ROOT));
    for (const [name, value] of Object.entries(headers)) upload.setRequestHeader(name, value);
    upload.upload.onprogress = ({ loaded }) => this.#showProgress(`Uploading · ${percent(loaded / file.size)}`, loaded / file.size);
    this.#showProgress("Uploading", 0);
    return new Promise((resolve, reject) => {
      upload.onabort = () => resolve(null);
      upload.onload = upload.onerror = () =>
        upload.status === 202 ? resolve(JSON.parse(upload.responseText)) : reject(refusalOf(upload.status, upload.responseText));
      upload.send(file);
    });
  }

  show(job) {
    this.job = job;
    const time = job.duration_s ? `${clock(job.done_s)} of ${clock(job.duration_s)}` : clock(job.done_s);
    const state = job.state === "queued" ? `Number ${job.position} in the queue` : `${STATES[job.state] ?? "Transcribing"} · ${time}`;
    this.#showProgress(state, job.progress);
    setText(this.#part(".notice"), [job.error?.message, ...job.warnings].filter(Boolean).join(". "));
    this.#part("progress").hidden = this.#part(".cancel").hidden = isFinished(job);
    this.#part(".delete").hidden = !isFinished(job);
    this.#part("details").hidden = false;
    for (const button of this.node.querySelectorAll("[data-format]")) button.hidden = job.state !== "done";
    this.#follow();
  }

  open() {
    this.#part("details").open = true;
  }

  remove() {
    this.#following?.abort();
    this.node.remove();
    cards.delete(this.job?.id);
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  #onClick(selector, act) {
    this.#part(selector).addEventListener("click", ({ detail: clicks }) => {
      // The second half of a double click on Cancel would land on Delete.
      if (clicks > 1) return;
      setText(problem, "");
      act()?.catch(warn);
    });
  }

  #showProgress(state, share) {
    setText(this.#part(".state"), state);
    if (share === null) this.#part("progress").removeAttribute("value");
    else this.#part("progress").value = share;
  }

  async #cancel() {
    const job = await (await request(`/${this.job.id}/cancel`, { method: "POST" })).json();
    changes++;
    this.show(job);
  }

  async #delete() {
    if (!confirm(`Delete the transcript of “${this.name}” from the server?`)) return;
    await request(`/${this.job.id}`, { method: "DELETE" });
    changes++;
    this.remove();
  }

  async #download(format) {
    const href = URL.createObjectURL(await (await request(`/${this.job.id}/result?format=${format}`)).blob());
    const download = `${this.name.replace(/\.[^.]*$/, "") || "transcript"}.${DOWNLOADS[format]}`;
    Object.assign(element("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  /** Read the words while they are in sight. If that breaks off, the next `show` takes it up again. */
  async #follow() {
    if (!this.#part("details").open) return this.#following?.abort();
    // A browser keeps only six connections to a server, so a queued job holds none.
    if (this.#following || this.#lastEventId === null || this.job.state === "queued") return;
    const { signal } = (this.#following = new AbortController());
    try {
      // EventSource cannot send a token.
      const { body } = await request(`/${this.job.id}/events`, { headers: { "Last-Event-ID": this.#lastEventId }, signal });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; !(piece = await reader.read()).done; ) {
        const events = (rest + piece.value).split("\n\n");
        rest = events.pop();
        for (const event of events) this.#take(event);
      }
    } catch {
      // The page's own poll tells of a server that is gone.
    }
    this.#following = null;
  }

  #take(event) {
    const { type, start, text, message } = JSON.parse(event.match(/^data: (.*)$/m)[1]);
    this.#lastEventId = type === "done" ? null : (event.match(/^id: (.*)$/m)?.[1] ?? this.#lastEventId);
    if (!text && !message) return;
    const words = Object.assign(element("p", "text", text ?? message), { dir: "auto" });
    this.#part(".lines").append(element("div", `line ${text ? "final" : "failed"}`, element("span", "time", clock(start)), words));
  }
}

/** The transcribe view's options hold here too. */
function chosenOptions() {
  const hints = byId("hints").value.split(/[,\n]/).map((hint) => ["hint", hint.trim()]);
  return [["language", byId("language").value.trim()], ...hints].filter(([, value]) => value);
}

async function submit(file, alone) {
  const card = new Card(file.name);
  list.prepend(card.node);
  uploads++;
  try {
    const job = await card.upload(file, chosenOptions()).catch(async (refusal) => {
      if (refusal.code === "unauthorized" && (await askForKey())) return card.upload(file, chosenOptions());
      throw refusal;
    });
    if (!job) return card.remove();
    changes++;
    // The list may have shown it before the upload's own answer came.
    cards.get(job.id)?.remove();
    cards.set(job.id, card);
    card.show(job);
    if (alone) card.open();
  } catch (refusal) {
    card.remove();
    setText(problem, `${problem.textContent} “${file.name}” was not taken. ${refusal.message}`.trim());
  } finally {
    uploads--;
  }
}

async function submitAll(files) {
  location.hash = "jobs";
  setText(problem, "");
  for (const file of files) await submit(file, files.length === 1);
}

/** Take the files of an event before the transcribe view does, if they are better off as jobs. */
function claim(event, files) {
  const large = files.length > 1 || files[0]?.size > LARGE_MEGABYTES * 1e6;
  if (!available || !files.length || !(large || location.hash === "#jobs")) return false;
  event.preventDefault();
  event.stopImmediatePropagation();
  document.body.classList.remove("dropping");
  submitAll(files);
  return true;
}

/** Call with each answer of /v1/status. */
export async function showJobs(status) {
  available = Boolean(status.jobs);
  byId("jobs-link").hidden = byId("jobs-choose").hidden = !available;
  const limit = `${Math.floor(status.limits.upload_bytes / 2 ** 20).toLocaleString("en")} MiB`;
  setText(byId("jobs-help"), available ? `Audio or video of up to ${limit}. Once it is uploaded, you may close this page.` : "This server keeps no jobs.");
  if (available) setText(byId("file-limit"), `A file over ${LARGE_MEGABYTES} MB goes as a job.`);
  if (!available || location.hash !== "#jobs") return;
  const asked = changes;
  const page = await request("").then((response) => response.json()).catch(() => null);
  if (!page || asked !== changes) return;
  for (const [id, card] of cards) if (!page.jobs.some((job) => job.id === id)) card.remove();
  for (const job of page.jobs.toReversed()) {
    if (!cards.has(job.id)) {
      cards.set(job.id, new Card(job.name ?? job.id));
      list.prepend(cards.get(job.id).node);
    }
    cards.get(job.id).show(job);
  }
}

export function startJobsView() {
  byId("jobs-choose").addEventListener("click", () => picker.click());
  addEventListener("drop", (event) => claim(event, [...event.dataTransfer.files]), true);
  addEventListener("change", (event) => claim(event, [...(event.target.files ?? [])]) && (event.target.value = ""), true);
  addEventListener("beforeunload", (event) => uploads && event.preventDefault());
}
