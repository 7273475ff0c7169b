// The card of one job.

import { request } from "./access.js";
import { fromTemplate, setProgress, setText } from "./dom.js";
import { AS_FILE, copy, formatted, layoutOf, offerFormats, save } from "./downloads.js";
import { clock, date, redaction } from "./format.js";
import { showMatches } from "./matches.js";
import { askForName, renamedElsewhere } from "./naming.js";
import { explain, onPress } from "./problems.js";
import { Review } from "./review.js";
import { sourcesOfJob } from "./sources.js";
import { NAME_CHARS, keyOf } from "./voices.js";

const STATES = { done: "Done", failed: "Failed", cancelled: "Cancelled" };
const JOB_NAME_CHARS = 255;

export const isFinished = ({ state }) => state in STATES;

const patch = (path, change) => request(path, { method: "PATCH", headers: { "Content-Type": "application/json" }, body: JSON.stringify(change) });

export class JobCard {
  node = fromTemplate("job-template");
  #review;
  #job;
  #path;
  #lastEventId = "0";
  /** The job when its words were last read. */
  #readAt = null;
  #reading = Promise.resolve();
  #shownMatches = "";

  /** `onChange` is told when the visitor has changed the job on the server. `file` is its audio, if the page has that. */
  constructor(job, onChange, file) {
    const press = (selector, act) => onPress(this.#part(selector), this.#part(".problem"), act);
    const { channel_name: channelNames = [], track, keep_audio, redact } = job.options;
    const [correct, askForName] = [(entry, change) => this.#correct(entry, change), (voice) => this.#rename(voice)];
    this.#review = new Review({ channelNames, track, correct, askForName }, this.#part(".problem"));
    this.#part("details").append(this.#review.node);
    this.#path = `v1/jobs/${job.id}`;
    if (keep_audio) this.#review.offerAudio(sourcesOfJob(this.#path));
    else if (file && !redact?.length) this.#review.offerFile(file);
    this.#part(".redaction").textContent = redaction(redact);
    press(".rename", () => this.#rename());
    press(".cancel", () => request(`${this.#path}/cancel`, { method: "POST" }).then(onChange));
    press(".delete", async () => {
      if (!confirm(`Delete “${this.#name}”${keep_audio ? " and its audio" : ""} from the server?`)) return;
      await request(this.#path, { method: "DELETE", read: () => null });
      this.#part("details").open = false;
      await onChange();
    });
    press(".copy", async () => {
      await this.#readAll();
      await copy(this.#review.plainText(), this.#review, this.#part(".feedback"));
    });
    offerFormats(this.node, (format) => this.#download(format), ["JSON"]);
    this.#part("details").addEventListener("toggle", ({ target }) => (target.open ? this.follow() : this.#review.player.pause()));
  }

  show(job) {
    // A list that was asked for before a change can arrive after it.
    if (job.revision < this.#job?.revision) return;
    const namesChanged = JSON.stringify(job.speaker_names) !== JSON.stringify(this.#job?.speaker_names);
    this.#job = job;
    setText(this.#part("h2"), this.#name);
    this.node.setAttribute("aria-label", this.#name);
    this.showState();
    const when = (what, atS) => (atS ? `${what} ${date(atS)}` : "");
    setText(this.#part(".added"), when("Added", job.created_at));
    setText(this.#part(".finished"), when(job.state === "done" ? "Finished" : STATES[job.state], job.finished_at));
    setText(this.#part(".expires"), when("Will be deleted", job.expires_at));
    setText(this.#part(".audio"), job.options.keep_audio ? "Audio kept" : "");
    setText(this.#part(".notes"), [job.error, ...job.warnings.map((message) => ({ message }))].filter(Boolean).map(explain).join(" "));
    setProgress(this.#part("progress"), job.progress);
    this.#part("progress").hidden = this.#part(".cancel").hidden = isFinished(job);
    for (const part of this.node.querySelectorAll(".delete, .copy, .formats")) part.hidden = !isFinished(job);
    this.#part('[data-format="json"]').hidden = job.state !== "done";
    if (namesChanged) this.#draw();
  }

  /** While the server does not answer, no one knows how an unfinished job stands. */
  showState({ isKnown = true } = {}) {
    const { state, done_s, duration_s, position } = this.#job;
    const time = duration_s ? `${clock(done_s)} of ${clock(duration_s)}` : clock(done_s);
    const known = state === "queued" ? `Number ${position} in the queue` : `${STATES[state] ?? "Transcribing"} · ${time}`;
    setText(this.#part(".state"), isKnown || isFinished(this.#job) ? known : `Waiting for the server · last seen at ${time}`);
  }

  showMatches(job, phrase) {
    if (this.#shownMatches === (this.#shownMatches = JSON.stringify([job.matches, phrase]))) return;
    showMatches(this.#part(".matches"), job, phrase, async (match) => {
      this.open();
      await this.follow();
      this.#review.goTo(match);
    });
  }

  get isOpen() {
    return this.#part("details").open;
  }

  open() {
    this.#part("details").open = true;
  }

  remove() {
    this.#review.offerAudio([]);
    this.node.remove();
  }

  /** Bring the words up to date, if they are in sight. The page's own poll tells of a server that is gone. */
  async follow() {
    if (this.isOpen && this.#job.state !== "queued") await this.#read({ ask: false }).catch(() => {});
  }

  get #name() {
    return this.#job.name ?? this.#job.id;
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  #draw() {
    const { speaker_names: names, duration_s: durationS } = this.#job;
    this.#review.draw({ names, durationS, editable: Boolean(this.#readAt) && isFinished(this.#readAt), hadFile: true });
  }

  /** Name a voice, or without one the job. */
  #rename(voice) {
    const current = () => (voice ? this.#job.speaker_names[keyOf(voice)] : this.#job.name) ?? "";
    const placeholder = voice ? this.#review.voices.unnamed(voice) : this.#job.id;
    let { revision } = this.#job;
    const onSave = async (name) => {
      try {
        this.show(await patch(this.#path, { revision, ...(voice ? { speaker_names: { [keyOf(voice)]: name } } : { name }) }));
      } catch (error) {
        if (error.code !== "conflict") throw error;
        this.show(await request(this.#path));
        ({ revision } = this.#job);
        throw renamedElsewhere(current() || placeholder);
      }
    };
    askForName({ title: voice ? `Name ${placeholder}` : "Rename the job", value: current(), placeholder, maxLength: voice ? NAME_CHARS : JOB_NAME_CHARS, onSave });
  }

  async #correct({ segment, channel, revision = 0 }, change) {
    try {
      const final = await patch(`${this.#path}/segments/${segment}${channel === undefined ? "" : `?channel=${channel}`}`, { ...change, revision });
      // With no other change between them, the words need not be read again.
      if (this.#readAt?.revision === final.revision - 1) this.#readAt = { ...this.#readAt, revision: final.revision };
      this.#review.lines.put(final);
      this.#draw();
    } catch (error) {
      if (error.code === "conflict") await this.#readAll();
      throw error;
    }
  }

  async #download(format) {
    if (format === "json") return save(this.#name, format, await request(`${this.#path}/result`, AS_FILE));
    await this.#readAll();
    const whole = this.#job.state === "done" && (await request(`${this.#path}/result?${layoutOf(this.#review, format)}`, AS_FILE));
    save(this.#name, format, whole || (await formatted(this.#review, format)));
  }

  /** As they are on the server at this moment. */
  async #readAll() {
    this.show(await request(this.#path));
    await this.#read();
    if (!this.#review.lines.entries.length) throw new Error("this job has no words");
  }

  #read(options) {
    const read = async () => {
      const [job, last] = [this.#job, this.#readAt];
      const rewritten = last && (job.revision > last.revision || job.state !== last.state);
      if (last && !rewritten && job.done_s === last.done_s) return;
      if (rewritten) this.#lastEventId = "0";
      const headers = { "Last-Event-ID": this.#lastEventId };
      try {
        await request(`${this.#path}/events`, { ...options, headers, timeoutMs: AS_FILE.timeoutMs, read: (response) => this.#catchUp(response) });
        this.#readAt = job;
      } finally {
        this.#draw();
      }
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
        if (!(this.#review.lines.find(event)?.revision > (event.revision ?? 0))) this.#review.lines.put(event);
        this.#lastEventId = block.match(/^id: (.*)$/m)[1];
      }
    }
    throw new Error("the events broke off");
  }
}
