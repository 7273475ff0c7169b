// The card of one job.

import { request } from "./access.js";
import { fromTemplate, setProgress, setText } from "./dom.js";
import { AS_FILE, formatted, save } from "./downloads.js";
import { clock, date, redaction, sentence } from "./format.js";
import { Lines } from "./lines.js";
import { onPress, showProblem } from "./problems.js";

const STATES = { done: "Done", failed: "Failed", cancelled: "Cancelled" };

export const isFinished = ({ state }) => state in STATES;

export class JobCard {
  node = fromTemplate("job-template");
  #lines;
  #job;
  #path;
  #lastEventId = "0";
  /** The job's state and progress when its words were last read. */
  #readAt = null;
  #reading = Promise.resolve();

  /** `onChange` is told when the visitor has changed the job on the server. */
  constructor(job, onChange) {
    const name = job.name ?? job.id;
    const press = (selector, act) => onPress(this.#part(selector), this.#part(".problem"), act);
    this.#lines = new Lines(this.#part(".lines"), job.options.channel_name ?? []);
    this.#path = `v1/jobs/${job.id}`;
    this.#part("h2").textContent = name;
    this.#part(".redaction").textContent = redaction(job.options.redact);
    press(".cancel", () => request(`${this.#path}/cancel`, { method: "POST" }).then(onChange));
    press(".delete", async () => {
      if (!confirm(`Delete the transcript of “${name}” from the server?`)) return;
      await request(this.#path, { method: "DELETE", read: () => null });
      onChange();
    });
    for (const { dataset: { format } } of this.node.querySelectorAll("[data-format]")) {
      press(`[data-format="${format}"]`, () => this.#download(name, format));
    }
    this.#part("details").addEventListener("toggle", () => this.follow());
  }

  show(job) {
    this.#job = job;
    const time = job.duration_s ? `${clock(job.done_s)} of ${clock(job.duration_s)}` : clock(job.done_s);
    setText(this.#part(".state"), job.state === "queued" ? `Number ${job.position} in the queue` : `${STATES[job.state] ?? "Transcribing"} · ${time}`);
    const dates = { Added: job.created_at, [job.state === "done" ? "Finished" : STATES[job.state]]: job.finished_at, "Will be deleted": job.expires_at };
    setText(this.#part(".dates"), Object.entries(dates).filter(([, at]) => at).map(([what, at]) => `${what} ${date(at)}`).join(" · "));
    setText(this.#part(".notes"), [job.error?.message, ...job.warnings].filter(Boolean).map(sentence).join(" "));
    setProgress(this.#part("progress"), job.progress);
    this.#part("progress").hidden = this.#part(".cancel").hidden = isFinished(job);
    for (const button of this.node.querySelectorAll(".delete, [data-format]")) button.hidden = !isFinished(job);
    this.#part('[data-format="json"]').hidden = job.state !== "done";
  }

  open() {
    this.#part("details").open = true;
  }

  /** Bring the words up to date, if they are in sight. The page's own poll tells of a server that is gone. */
  async follow() {
    if (this.#part("details").open && this.#job.state !== "queued") await this.#read({ ask: false }).catch(() => {});
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  async #download(name, format) {
    if (this.#job.state === "done") return save(name, format, await request(`${this.#path}/result?format=${format}`, AS_FILE));
    await this.#read();
    const { finals } = this.#lines;
    if (finals.length) save(name, format, await formatted(finals, format, this.#lines.channelNames));
    else showProblem(this.#part(".problem"), new Error("this job ended before it had any words"));
  }

  #read(options) {
    const read = async () => {
      const { state, done_s } = this.#job;
      if (this.#readAt === `${state} ${done_s}`) return;
      const headers = { "Last-Event-ID": this.#lastEventId };
      await request(`${this.#path}/events`, { ...options, headers, read: (response) => this.#catchUp(response) });
      this.#readAt = `${state} ${done_s}`;
    };
    return (this.#reading = this.#reading.then(read, read));
  }

  /** Read the finals so far, and hang up: a browser has six connections to a server, for all its tabs. */
  async #catchUp({ body }) {
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const blocks = (rest + piece.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const event = JSON.parse(block.match(/^data: (.*)$/m)[1]);
        if (!("segment" in event)) return reader.cancel();
        this.#lines.add(event);
        this.#lastEventId = block.match(/^id: (.*)$/m)[1];
      }
    }
    throw new Error("the events broke off");
  }
}
