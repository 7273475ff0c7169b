// The transcribe view: runs one source at a time through a stream and into a transcript.
//
// A source has `name`, `activity`, `live`, `sampleRate` and `start({write, end, warn})`, and may have
// `durationS` and `close()`. A live one has `stop()`, after which it writes what is left and calls `end`.

import { byId, setText } from "./dom.js";
import { FILE_LIMITS, openFile } from "./file.js";
import { askForKey } from "./key-dialog.js";
import { openMicrophone } from "./microphone.js";
import { loudness } from "./pcm.js";
import { openSample } from "./sample.js";
import { Stream } from "./stream.js";
import { Transcript } from "./transcript.js";

/** A recording stops once this much of it waits for the server. */
const MAX_BACKLOG_MINUTES = 5;
const BUTTON_LABELS = { idle: "Record", running: "Stop", waiting: "Cancel" };

const [record, level, problem, picker] = ["record", "level", "problem", "file"].map(byId);

/** What the big button does now, or null when nothing runs. */
let interrupt = null;

const warn = (message) => setText(problem, message);

function show(state, activity, onPress = null) {
  interrupt = onPress;
  record.dataset.state = state;
  setText(byId("record-label"), BUTTON_LABELS[state]);
  setText(byId("activity"), activity);
  byId("options").disabled = state !== "idle";
  // Unlike `disabled`, this leaves the keyboard's focus where it is.
  for (const id of ["sample", "choose"]) byId(id).setAttribute("aria-disabled", state !== "idle");
}

function showLevel(share) {
  level.style.setProperty("--level", share);
  level.setAttribute("aria-valuenow", Math.round(share * 100));
}

function chosenOptions() {
  const hints = byId("hints").value.split(/[,\n]/).map((hint) => ["hint", hint.trim()]);
  return [["language", byId("language").value.trim()], ...hints].filter(([, value]) => value);
}

async function run(open, activity) {
  if (interrupt) return;
  warn("");
  let outcome = "Stopped";
  try {
    // A permission prompt can stay open for ever, so opening can be cancelled.
    const cancelled = new Promise((resolve) => show("waiting", activity, () => resolve(null)));
    const opening = open();
    const source = await Promise.race([opening, cancelled]);
    if (source) outcome = await transcribe(source);
    else opening.then((late) => late.close?.()).catch(() => {});
  } catch (error) {
    warn(error.message);
  }
  show("idle", outcome);
}

/** Resolves to a few words on how it ended. */
async function transcribe(source) {
  const transcript = new Transcript(source);
  const stream = new Stream({ sampleRate: source.sampleRate, options: chosenOptions(), onEvent, askForKey });
  let [link, open, cancelled] = ["Connecting…", true, false];

  function refresh() {
    const recording = source.live && open;
    const activity = link ?? (open || !source.live ? source.activity : "Finishing…");
    if (recording) show("running", activity, source.stop);
    else show("waiting", activity, cancel);
  }

  function cancel() {
    cancelled = true;
    stream.cancel();
  }

  function closeSource() {
    if (open) source.close?.();
    open = false;
    showLevel(0);
  }

  function onEvent(event) {
    if (event.type === "ready") {
      link = null;
      // A new session hears the unfinished audio again, and may cut it differently.
      if (event.fresh) transcript.dropPartials();
    } else if (event.type === "reconnecting") link = "Reconnecting… your audio is kept";
    else if (event.type === "partial") transcript.showPartial(event);
    else if (event.type === "final") transcript.showFinal(event);
    else if (event.type === "error" && "segment" in event) transcript.showFailure(event);
    else if (event.type === "error") warn(event.message);
    transcript.showProgress(source.live ? stream.writtenS : stream.settledS);
    refresh();
  }

  function write(samples) {
    stream.write(samples);
    if (!source.live) return;
    showLevel(loudness(samples));
    transcript.showProgress(stream.writtenS);
    if (stream.writtenS - stream.settledS > MAX_BACKLOG_MINUTES * 60) {
      warn(`The recording has ended, because ${MAX_BACKLOG_MINUTES} minutes of it are waiting for the server.`);
      source.stop();
    }
  }

  function end() {
    closeSource();
    stream.end();
    refresh();
  }

  try {
    source.start({ write, end, warn });
    refresh();
    await stream.run();
    if (cancelled) return "Stopped";
    transcript.showProgress(stream.writtenS);
    return transcript.empty ? "No speech was heard" : "Done";
  } finally {
    closeSource();
    transcript.close();
  }
}

function takeFiles(files) {
  location.hash = "transcribe";
  if (interrupt) warn("One thing at a time: stop what is running, then add the file.");
  else if (files.length > 1) warn("Add one file at a time.");
  else if (files.length) run(() => openFile(files[0]), "Reading the file…");
}

function acceptDrops() {
  const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
  const highlight = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    highlight(false);
    takeFiles([...event.dataTransfer.files]);
  });
}

export function startTranscribeView() {
  byId("file-limit").textContent = FILE_LIMITS;
  record.addEventListener("click", ({ detail: clicks }) => {
    // The second half of a double click on Stop would land on Cancel, and lose the last words.
    if (clicks > 1) return;
    if (interrupt) interrupt();
    else run(openMicrophone, "Waiting for the microphone…");
  });
  byId("sample").addEventListener("click", () => run(openSample, "Loading the sample…"));
  byId("choose").addEventListener("click", () => interrupt || picker.click());
  picker.addEventListener("change", () => {
    takeFiles([...picker.files]);
    // Otherwise choosing the same file again is no change.
    picker.value = "";
  });
  acceptDrops();
  addEventListener("beforeunload", (event) => interrupt && event.preventDefault());
}
