// Files on their way to becoming jobs. All are listed at once; they go one at a time, over one connection.

import { authorized } from "./access.js";
import { byId, fromTemplate, setProgress, setText } from "./dom.js";
import { percent, redaction } from "./format.js";
import { jobOptions } from "./options.js";
import { onPress, showProblem } from "./problems.js";
import { upload } from "./server.js";
import { TuttiError } from "./tutti-asr/index.js";
import { CHANNEL_NAMES } from "./voices.js";

const listed = new Set();
const unfinished = new Set();
let queue = Promise.resolve();

export const countUploads = () => unfinished.size;

export function stopUploads() {
  for (const each of unfinished) each.remove();
}

/** Also those that have failed, and could be tried again. Returns how many there were. */
export function removeUploads() {
  const { size } = listed;
  for (const each of listed) each.remove();
  return size;
}

export class Upload {
  #node = fromTemplate("upload-template");
  #abort = new AbortController();
  #file;
  #settings;
  #options = null;

  /** `onJob` gets the job that the file has become and the file, and `onChange` is told when `countUploads()` changes. */
  constructor(file, settings) {
    this.#file = file;
    this.#settings = settings;
    this.#part("h2").textContent = file.name;
    this.#node.setAttribute("aria-label", file.name);
    onPress(this.#part(".cancel"), this.#part(".problem"), () => this.remove());
    onPress(this.#part(".retry"), this.#part(".problem"), () => this.#enqueue());
    listed.add(this);
    byId("uploads").append(this.#node);
    this.#enqueue();
  }

  remove() {
    this.#abort.abort();
    this.#node.remove();
    listed.delete(this);
    this.#show("", null);
  }

  #part(selector) {
    return this.#node.querySelector(selector);
  }

  /** `share` is null once it has stopped. */
  #show(state, share) {
    const stopped = share === null;
    if (stopped) unfinished.delete(this);
    else unfinished.add(this);
    setText(this.#part(".state"), state);
    setText(this.#part(".cancel"), stopped ? "Dismiss" : "Cancel");
    setProgress(this.#part("progress"), share);
    this.#part("progress").hidden = stopped;
    this.#part(".retry").hidden = !stopped;
    this.#settings.onChange();
  }

  #enqueue() {
    this.#options ??= jobOptions();
    const options = { ...this.#options, name: this.#file.name, channel_name: CHANNEL_NAMES };
    setText(this.#part(".redaction"), redaction(options.redact));
    this.#show("Waiting to upload", 0);
    queue = queue.then(() => this.#send(options));
  }

  async #send(options) {
    const [file, { signal }] = [this.#file, this.#abort];
    const onSent = (share) => signal.aborted || this.#show(`Uploading · ${percent(share)}`, share);
    try {
      if (file.size > this.#settings.limitBytes) throw new TuttiError("too_large", "the file is larger than the server takes");
      onSent(0);
      await this.#settings.onJob(JSON.parse(await authorized((token) => upload("v1/jobs", token, { file, options, signal, onSent }))), file);
      this.remove();
    } catch (error) {
      if (error.code === "bad_option") this.#options = null;
      this.#show("Not taken", null);
      showProblem(this.#part(".problem"), error);
    }
  }
}
