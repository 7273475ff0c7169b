// The live view: keeps a short history of /v1/status and shows it.

import { drawChart } from "./chart.js";
import { byId, element, setText } from "./dom.js";
import { clock, count, duration, percent } from "./format.js";
import { LANES_S, drawLanes } from "./lanes.js";

const HISTORY_S = 60;
/** With no live final for this long, the delay is history. */
const CURRENT_S = 20;
const TABLE_BATCHES = 10;
const TABLE_ROWS = 8;

const batches = new Map();
let history = [];
let paused = false;

const isCurrent = ({ age_s }) => age_s !== null && age_s <= CURRENT_S;

export function showStatusProblem(message) {
  setText(byId("live-problem"), message);
}

export function showStatus(status) {
  showStatusProblem(status.batches ? "" : "Several accounts share this server, so only its metrics key shows the load.");
  for (const part of byId("live-view").querySelectorAll(".figures, .panel")) part.hidden = !status.batches;
  if (!status.batches) return;
  const nowS = status.uptime_s;
  if (nowS < history.at(-1)?.uptime_s) {
    // The server has restarted.
    history = [];
    batches.clear();
  }
  history = [...history.filter((earlier) => earlier.uptime_s >= nowS - HISTORY_S), status];
  for (const batch of status.batches.recent) batches.set(batch.id, batch);
  for (const [id, batch] of batches) if (batch.start + batch.compute_s < nowS - LANES_S) batches.delete(id);
  draw();
}

function draw() {
  const status = history.at(-1);
  if (!status || byId("live-view").hidden) return;
  showFigures(status);
  if (paused) return;
  setText(byId("lanes-note"), drawLanes(byId("lanes"), [...batches.values()], status.uptime_s));
  const series = (name, className, read) => ({
    name,
    className,
    points: history.map((each) => [each.uptime_s - status.uptime_s, read(each)]).filter(([, value]) => value !== null),
  });
  const inSeconds = { spanS: HISTORY_S, label: (seconds) => `${+seconds.toFixed(2)} s` };
  const queues = ["bulk", "partial", "final"].map((rank) => series(`${rank} queue`, rank, ({ queue }) => queue[rank].audio_s));
  drawChart(byId("queue-chart"), queues, inSeconds);
  const delays = [
    series("p95 delay", "speculative", ({ finals }) => (isCurrent(finals) ? finals.delay_p95_s : null)),
    series("median delay", "final", ({ finals }) => (isCurrent(finals) ? finals.delay_p50_s : null)),
  ];
  drawChart(byId("delay-chart"), delays, inSeconds);
  const loads = [
    series("workers busy", "partial", ({ workers }) => workers.utilization),
    series("sessions of the limit", "final", ({ load }) => load),
  ];
  drawChart(byId("load-chart"), loads, { spanS: HISTORY_S, label: percent });
  byId("batches").replaceChildren(...status.batches.recent.slice(-TABLE_BATCHES).reverse().map(tableRow));
}

function showFigures({ sessions, workers, device, jobs, finals, batches: sums }) {
  const show = (name, value, note) => {
    setText(byId(`${name}-value`), value);
    setText(byId(`${name}-note`), note);
  };
  show("sessions", `${sessions.active}`, `limit ${sessions.limit}${sessions.detached ? `, ${sessions.detached} reconnecting` : ""}`);
  if (jobs) show("job-count", `${jobs.running + jobs.queued}`, `${jobs.running} running, ${jobs.queued} queued`);
  else show("job-count", "–", "this server keeps none");
  show("load", percent(workers.utilization), `${count(workers.count, "worker")} on ${device ?? "no device yet"}${workers.hung ? `, ${workers.hung} hung` : ""}`);
  if (finals.delay_p50_s === null) show("delay", "–", "no live finals yet");
  else if (!isCurrent(finals)) show("delay", "–", `no live final for ${clock(finals.age_s)}`);
  else show("delay", duration(finals.delay_p50_s), `median from the endpoint; p95 ${duration(finals.delay_p95_s)}`);
  if (!sums.total) show("rows", "–", "no batches yet");
  else show("rows", (sums.rows / sums.total).toFixed(1), `${percent(sums.multi_session / sums.total)} held several sessions`);
}

function tableRow({ id, rows, compute_s }) {
  const named = rows.slice(0, TABLE_ROWS).map(({ session, segment, kind }) => `${session} #${segment} ${kind}`);
  if (rows.length > TABLE_ROWS) named.push(`${rows.length - TABLE_ROWS} more`);
  const audioS = rows.reduce((sum, row) => sum + row.audio_s, 0);
  const cells = [`${id}`, duration(audioS), duration(compute_s), named.join(", ")];
  return element("tr", "", ...cells.map((text) => element("td", "", text)));
}

byId("freeze").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  setText(byId("paused"), paused ? `The charts are paused as of ${new Date().toLocaleTimeString()}. The figures above go on.` : "");
  draw();
});
addEventListener("resize", draw);
