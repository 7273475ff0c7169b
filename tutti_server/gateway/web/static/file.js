// A file on its way into a transcript. The server decodes it, and keeps nothing of it.

import { authorized } from "./access.js";
import { clock, percent } from "./format.js";
import { fileOptions } from "./options.js";
import { unreachable, upload } from "./server.js";
import { sourcesOfFile } from "./sources.js";
import { TuttiError } from "./tutti-asr/index.js";

const PATIENCE_MS = 300_000;
const RETRY_MS = 1000;
const PASSING = ["unreachable", "draining", "warming", "overloaded", "unhealthy"];

/** A task of the transcribe view. */
export class FileTask {
  activity = "Uploading the file";
  options = fileOptions();
  #file;
  /** For each channel, the end of its last final. */
  #knownS = new Map();
  #doneS = 0;
  /** When the server last got further than before. */
  #servedAtMs = null;

  constructor(file, transcript) {
    this.#file = file;
    this.transcript = transcript;
  }

  get sources() {
    return sourcesOfFile(this.#file, this.options.track);
  }

  get rest() {
    return this.transcript.empty ? null : { message: `The audio after ${clock(this.#doneS)} has not been transcribed.` };
  }

  async run({ signal, onconnection }) {
    for (;;) {
      try {
        await this.#post(signal, onconnection);
        if (this.transcript.empty) this.transcript.note("no speech was found");
        return;
      } catch (error) {
        if (error.code === "bad_audio") error.message = `“${this.#file.name}” was not taken: ${error.message.replace(/^the file: /, "")}`;
        if (!PASSING.includes(error.code) || this.#servedAtMs === null || performance.now() - this.#servedAtMs > PATIENCE_MS) throw error;
      }
      onconnection(false);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #post(signal, onconnection) {
    let last;
    const onSent = (share) => {
      this.activity = share < 1 ? `Uploading the file · ${percent(share)}` : "Transcribing the file";
      onconnection(true);
    };
    const onLine = (line) => this.#take((last = JSON.parse(line)));
    await authorized((token) => upload("page/transcribe", token, { file: this.#file, options: this.options, signal, onSent, onLine }));
    if (last?.type !== "done") throw last?.fatal ? new TuttiError(last.code, last.message) : unreachable();
  }

  /** Cuts depend on the audio alone, so a second try gives the same finals again. */
  #take(event) {
    if (event.type === "progress" && event.done_s >= this.#doneS) {
      this.#servedAtMs = event.done_s > this.#doneS ? performance.now() : (this.#servedAtMs ?? performance.now());
      this.transcript.showProgress((this.#doneS = event.done_s), event.duration_s);
    } else if (!event.fatal && !(event.end <= this.#knownS.get(event.channel))) {
      if ("segment" in event) this.#knownS.set(event.channel, event.end);
      this.transcript.show(event);
    }
  }
}
