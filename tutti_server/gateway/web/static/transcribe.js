// The transcribe view: runs one task at a time, which is a Recording or a FileTask.
//
// A task has `transcript`, `options`, `activity`, the `sources` of its audio, and `run({signal, onconnection})`. If that
// throws, its `rest` is what is left to transcribe, and it may be run again. While it is `capturing`, it has `stop()`.

import { byId, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { FileTask } from "./file.js";
import { lockOptions } from "./options.js";
import { pausePlayback } from "./player.js";
import { clearProblems, explain, showProblem } from "./problems.js";
import { Recording } from "./recording.js";
import { openSample } from "./sample.js";
import { Transcript } from "./transcript.js";
import { TuttiError, openMicrophone } from "./tutti-asr/index.js";

/** A press this soon after Stop is the same press. */
const SAME_PRESS_MS = 1000;
/** A server that is there gets this long for the last words before the wait can be ended. */
const FINISH_MS = 8000;

const [record, level, problem] = ["record", "level", "problem"].map(byId);

/** The `task` that runs, with `connected` and `giveUp()`; or while its source opens, only `giveUp()`. */
let current = null;
let stoppedAtMs = -Infinity;
let endedAtMs = -Infinity;
let outcome = "Ready when you are";

/** The big button's look, label and action, and the words under it. */
function controls() {
  if (!current) return ["idle", "Record", () => start(openMicrophone, null, "Listening"), outcome];
  const { task, connected, giveUp } = current;
  if (!task) return ["waiting", "Cancel", giveUp, "Starting…"];
  const link = { null: "Connecting…", false: "Reconnecting… your audio is kept" }[connected];
  if (task.capturing) return ["running", "Stop", stop, link ?? task.activity];
  if (task instanceof FileTask) return ["waiting", "Stop", giveUp, link ?? task.activity];
  const patient = connected !== false && performance.now() - endedAtMs < FINISH_MS;
  return patient ? ["waiting", "Finishing", null, "Finishing…"] : ["waiting", "Stop waiting", giveUp, link ?? "Finishing…"];
}

function refresh() {
  const [state, label, act, activity] = controls();
  record.dataset.state = state;
  lockOptions(Boolean(current?.task));
  setText(byId("record-label"), label);
  setText(byId("activity"), activity);
  // The other views show these.
  byId("running").hidden = !current;
  byId("running").dataset.state = state;
  setText(byId("running-activity"), activity === "Listening" ? "The microphone is recording" : activity);
  setText(byId("running-stop"), label);
  byId("running-stop").setAttribute("aria-disabled", !act);
  // Unlike `disabled`, this leaves the keyboard's focus where it is.
  record.setAttribute("aria-disabled", !act);
  for (const id of ["sample", "choose"]) byId(id).setAttribute("aria-disabled", Boolean(current));
}

function stop() {
  stoppedAtMs = performance.now();
  current.task.stop();
}

function onEnd() {
  endedAtMs = performance.now();
  refresh();
  setTimeout(refresh, FINISH_MS + 100);
}

function showLevel(share) {
  level.style.setProperty("--level", share);
  level.setAttribute("aria-valuenow", Math.round(share * 100));
}

function checkIdle() {
  if (current) throw new TuttiError("busy", "one thing at a time: stop what is running first");
}

async function start(open, name, activity) {
  if (current) return;
  showProblem(problem);
  pausePlayback();
  // On a phone, the button that was pressed makes way for the words.
  record.focus({ preventScroll: true });
  let source = null;
  try {
    const opening = open();
    // A permission prompt can stay open for ever, so opening can be cancelled.
    source = await new Promise((resolve, reject) => {
      current = { giveUp: () => resolve(null) };
      refresh();
      opening.then(resolve, reject);
    });
    if (!source) opening.then((late) => late.stop()).catch(() => {});
  } catch (error) {
    showProblem(problem, error);
  }
  [current, outcome] = [null, "Stopped"];
  if (source) run(new Recording(source, new Transcript({ name, live: true }), { activity, onLevel: showLevel, onEnd }));
  refresh();
}

async function run(task) {
  const abort = new AbortController();
  const attempt = (current = { task, connected: null, giveUp: () => abort.abort() });
  const onconnection = (connected) => {
    attempt.connected = connected;
    refresh();
  };
  showProblem(problem);
  refresh();
  task.transcript.begin(task.options);
  const error = await task.run({ signal: abort.signal, onconnection }).then(() => null, (thrown) => thrown);
  [current, outcome] = [null, error ? "Stopped" : task.transcript.empty ? "No speech" : "Done"];
  refresh();
  const retry = () => {
    checkIdle();
    run(task);
  };
  task.transcript.finish(error && task.rest && { ...task.rest, retry }, task.sources);
  showProblem(problem, error);
  // In another view, a recording that has failed would seem to have been stopped.
  showProblem(byId("running-problem"), byId("transcribe-view").hidden && error && new Error(`transcribing has stopped. ${explain(error)}`));
  clearProblems("busy");
}

export function transcribeFiles(files, limitBytes) {
  location.hash = "transcribe";
  try {
    checkIdle();
    if (files.length > 1) throw new TuttiError("files", "this server keeps no jobs, so add one file at a time");
    if (files[0].size > limitBytes) throw new TuttiError("too_large", `“${files[0].name}” is larger than the server takes`);
    run(new FileTask(files[0], new Transcript({ name: files[0].name, live: false })));
  } catch (error) {
    showProblem(problem, error);
  }
}

export function startTranscribeView() {
  Transcript.restoreAll();
  for (const button of [record, byId("running-stop")]) {
    button.addEventListener("click", ({ detail: clicks }) => {
      if (clicks < 2 && performance.now() - stoppedAtMs > SAME_PRESS_MS) controls()[2]?.();
    });
  }
  byId("sample").addEventListener("click", () => start(openSample, "Sample", "Playing the sample"));
  byId("choose").addEventListener("click", () => current || byId("file").click());
  byId("clear").addEventListener("click", () => confirm("Remove all transcripts from this browser?") && Transcript.removeAll());
  addEventListener("beforeunload", (event) => (Transcript.atRisk || Editor.unsaved) && event.preventDefault());
  const microphoneChanged = () => clearProblems("microphone");
  navigator.mediaDevices?.addEventListener("devicechange", microphoneChanged);
  navigator.permissions?.query({ name: "microphone" }).then(
    (permission) => (permission.onchange = () => permission.state === "denied" || microphoneChanged()),
    () => {},
  );
}
