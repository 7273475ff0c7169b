// Takes the files that are chosen or dropped, and gives them to the view that suits them.

import { byId, setText } from "./dom.js";
import { submitFiles } from "./jobs.js";
import { transcribeFiles } from "./transcribe.js";

/** A larger file goes as a job, where the server keeps jobs. */
const LARGE_MEGABYTES = 5;

let hasJobs = false;
let limitBytes = Infinity;

/** Call with each answer of /v1/status. */
export function showFileLimits({ jobs, limits }) {
  [hasJobs, limitBytes] = [Boolean(jobs), limits.upload_bytes];
  const limit = `Audio or video of up to ${Math.floor(limitBytes / 2 ** 20).toLocaleString("en")} MiB.`;
  byId("jobs-link").hidden = byId("jobs-tools").hidden = byId("jobs-options").hidden = !hasJobs;
  setText(byId("jobs-help"), `${limit} Once it is uploaded, you may close this page.`);
  setText(byId("file-limit"), hasJobs ? `A file over ${LARGE_MEGABYTES} MB goes as a job.` : limit);
}

function take(files) {
  if (!files.length) return;
  const asJobs = hasJobs && (files.length > 1 || files[0].size > LARGE_MEGABYTES * 1e6 || location.hash === "#jobs");
  (asJobs ? submitFiles : transcribeFiles)(files, limitBytes);
}

export function acceptFiles() {
  const picker = byId("file");
  picker.addEventListener("change", () => {
    take([...picker.files]);
    // Otherwise choosing the same file again is no change.
    picker.value = "";
  });
  const onDrag = (type, act) =>
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      act?.([...event.dataTransfer.files]);
    });
  onDrag("dragover");
  onDrag("dragleave");
  onDrag("drop", take);
}
