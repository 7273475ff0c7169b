// Draws each session as a lane, with a mark for each of its rows in a batch.

import { shape } from "./dom.js";
import { count } from "./format.js";

export const LANES_S = 15;

const MAX_LANES = 120;
const LANE_PX = { most: 32, least: 4, labelled: 14 };
const PLOT_PX = { least: 128, usual: 360 };
const LABEL_PX = 76;
const AXIS_PX = 22;
const NARROW_PX = 520;
// A mark's height tells its kind as well as its colour does.
const MARK_HEIGHTS = { partial: 0.3, bulk: 0.45, speculative: 0.52, final: 0.7 };

/** Sessions in the order they were first seen, so that lanes keep their places. */
let order = [];

/** Returns what the picture shows, in words. */
export function drawLanes(svg, recent, nowS) {
  const width = svg.getBoundingClientRect().width;
  const spanS = width < NARROW_PX ? LANES_S / 3 : LANES_S;
  const batches = recent.filter((batch) => batch.start + batch.compute_s >= nowS - spanS);
  const seen = new Set(batches.flatMap(({ rows }) => rows.map(({ session }) => session)));
  order = [...new Set([...order.filter((session) => seen.has(session)), ...seen])];
  const sessions = order.slice(0, MAX_LANES);
  const lanePx = Math.max(LANE_PX.least, Math.min(LANE_PX.most, Math.floor(PLOT_PX.usual / sessions.length)));
  const height = Math.max(PLOT_PX.least, lanePx * sessions.length);
  const left = sessions.length && lanePx >= LANE_PX.labelled ? LABEL_PX : 0;
  const x = (timeS) => Math.max(left, width - ((nowS - timeS) / spanS) * (width - left));
  const middles = new Map(sessions.map((session, index) => [session, (index + 0.5) * lanePx]));

  const lanes = [...middles].map(([session, y]) => {
    const label = left ? [shape("text", { x: 0, y }, session.slice(0, 8))] : [];
    return shape("g", { class: "lane" }, shape("path", { class: "grid", d: `M${left} ${y}H${width}` }), ...label);
  });
  const ticks = [[spanS, "start"], [0, "end"]].map(([agoS, anchor]) =>
    shape("text", { x: x(nowS - agoS), y: height + AXIS_PX / 2, "text-anchor": anchor }, agoS ? `${agoS} s ago` : "now"),
  );
  const idle = shape("text", { class: "idle", x: width / 2, y: height / 2, "text-anchor": "middle" }, "Nothing is being transcribed");
  svg.setAttribute("height", height + AXIS_PX);
  svg.replaceChildren(...lanes, ...marks(batches, { x, middles, lanePx }), ...ticks, ...(sessions.length ? [] : [idle]));

  if (!sessions.length) return "A session gets a lane once its speech reaches the model.";
  const shared = batches.filter(isShared).length;
  const hidden = order.length > MAX_LANES ? ` The first ${MAX_LANES} are drawn.` : "";
  return `${count(order.length, "session")} reached the model in the last ${spanS} s.${hidden} Shared batches: ${shared} of ${batches.length}.`;
}

const isShared = ({ rows }) => rows.some(({ session }) => session !== rows[0].session);

/** One path for each kind of mark, as there may be tens of thousands. */
function marks(batches, { x, middles, lanePx }) {
  const paths = { shared: "", waited: "", partial: "", bulk: "", speculative: "", final: "" };
  for (const batch of batches) {
    const from = x(batch.start);
    const width = Math.max(2, x(batch.start + batch.compute_s) - from - 1.5);
    const box = (top, height) => `M${from} ${top}h${width}v${height}h${-width}z`;
    const rows = batch.rows.filter(({ session }) => middles.has(session));
    const ys = rows.map(({ session }) => middles.get(session));
    if (isShared(batch) && rows.length) {
      const [top, bottom] = [Math.min(...ys), Math.max(...ys)];
      paths.shared += box(top - lanePx * 0.45, bottom - top + lanePx * 0.9);
    }
    rows.forEach((row, index) => {
      const kind = row.rank === "bulk" ? "bulk" : row.kind;
      const height = Math.max(2, lanePx * MARK_HEIGHTS[kind]);
      paths[kind] += box(ys[index] - height / 2, height);
      paths.waited += `M${x(batch.start - row.queue_s)} ${ys[index]}H${from}`;
    });
  }
  return Object.entries(paths).map(([kind, d]) => shape("path", { class: `mark ${kind}`, d }));
}
