// Draws a small line chart of the recent past.

import { shape } from "./dom.js";

const HEIGHT_PX = 116;
const MARGIN_PX = { left: 44, right: 4, top: 8, bottom: 22 };

/** Each of `lines` has `name`, `className` and `points`: [seconds from now, value]. `label` writes a value. */
export function drawChart(svg, lines, { spanS, label }) {
  const [left, right] = [MARGIN_PX.left, svg.getBoundingClientRect().width - MARGIN_PX.right];
  const bottom = HEIGHT_PX - MARGIN_PX.bottom;
  const most = roundUp(Math.max(1, ...lines.flatMap(({ points }) => points.map(([, value]) => value))));
  const x = (timeS) => right + (timeS / spanS) * (right - left);
  const y = (value) => bottom - (value / most) * (bottom - MARGIN_PX.top);
  const grid = [0, most / 2, most].flatMap((value) => [
    shape("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }),
    shape("text", { x: left - 8, y: y(value), "text-anchor": "end" }, label(value)),
  ]);
  svg.setAttribute("height", HEIGHT_PX);
  svg.replaceChildren(
    ...grid,
    shape("text", { x: left, y: HEIGHT_PX - 7 }, `${spanS} s ago`),
    shape("text", { x: right, y: HEIGHT_PX - 7, "text-anchor": "end" }, "now"),
    ...lines.map(({ className, points }) =>
      shape("polyline", { class: className, points: points.map(([timeS, value]) => `${x(timeS)},${y(value)}`).join(" ") }),
    ),
  );
  const latest = lines.map(({ name, points }) => `${name} ${points.length ? label(points.at(-1)[1]) : "unknown"}`);
  svg.setAttribute("aria-label", `Now: ${latest.join(", ")}`);
}

/** The next of 1, 2, 5, 10, 20 and so on. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 5, 10].find((step) => step * unit >= value);
}
