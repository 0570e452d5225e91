// How the run is going: its scores, both loss curves, and the diagnosis.

import { blank, byId, element, onResize, polyline, setText, short } from "./dom.js";
import { FAINT, INK, MUTED } from "./palette.js";
import { on, state } from "./state.js";

const [LEFT, BOTTOM, TOP] = [38, 16, 6];
const SMALLEST_LOSS = 1e-8;

let size = [0, 0];
let shownFindings = null;

function showScores() {
  const { latest } = state.frame;
  const { metric } = state.scene;
  const isShare = metric === "accuracy";
  const score = (value) =>
    isShare && value >= 0 && value !== null ? `${(100 * value).toFixed(1)}%` : short(value);
  setText(byId("metric"), isShare ? "Accuracy" : "R²");
  for (const [row, prefix] of [
    ["training", ""],
    ["test", "val_"],
  ]) {
    setText(byId(`${row}-loss`), short(latest[`${prefix}loss`]));
    setText(byId(`${row}-score`), score(latest[prefix + metric]));
  }
}

/** The scale is logarithmic, so that slow progress stays visible. */
function drawCurves() {
  if (!state.frame) return;
  const { epochs, loss, val_loss: testLoss } = state.frame.curves;
  const { pen, width, height } = blank(byId("curves"), ...size);
  const exponent = (value) => Math.log10(Math.max(value, SMALLEST_LOSS));
  const all = [...loss, ...testLoss].filter((value) => value !== null).map(exponent);
  const high = all.length ? Math.max(...all) + 0.2 : 0;
  const low = Math.min(...all, high - 0.7) - 0.05;
  const last = Math.max(epochs.at(-1) ?? 0, 10);
  const across = (epoch) => LEFT + ((width - LEFT - 2) * (epoch - 1)) / (last - 1);
  const down = (power) => TOP + ((height - TOP - BOTTOM) * (high - power)) / (high - low);

  Object.assign(pen, {
    fillStyle: MUTED,
    strokeStyle: FAINT,
    textAlign: "right",
    textBaseline: "middle",
  });
  for (let power = Math.floor(high); power > low - 1; power -= Math.ceil((high - low) / 4)) {
    for (const digit of high - low < 1.7 ? [1, 2, 5] : [1]) {
      const [label, y] = [`${digit}e${power}`, down(power + Math.log10(digit))];
      if (y < TOP || y > height - BOTTOM) continue;
      polyline(pen, [
        [LEFT, y],
        [width, y],
      ]);
      pen.fillText(Math.abs(power) > 3 ? label : Number(label), LEFT - 5, y);
    }
  }
  pen.fillText(`epoch ${last.toLocaleString("en")}`, width, height - 6);
  pen.textAlign = "left";
  pen.fillText("1", LEFT, height - 6);
  for (const [values, colour, dashes] of [
    [testLoss, INK, []],
    [loss, "#8593a1", [5, 4]],
  ]) {
    Object.assign(pen, {
      strokeStyle: colour,
      lineWidth: 1.8,
      lineCap: dashes.length ? "butt" : "round",
    });
    pen.setLineDash(dashes);
    const points = values.flatMap((value, at) =>
      value === null ? [] : [[across(epochs[at]), down(exponent(value))]],
    );
    polyline(pen, [...points.slice(0, 1), ...points]);
  }
}

function finding({ title, evidence, advice }) {
  const seen = element("p", {}, element("b", {}, `${title}. `), evidence);
  return element("div", { class: "finding" }, seen, element("p", { class: "advice" }, advice));
}

function showFindings() {
  const { findings, epoch, diagnosed, over } = state.frame;
  const healthy = `Nothing looks wrong.${over ? " This is as long as a run here goes." : ""}`;
  const calm = diagnosed ? healthy : epoch ? "Looking…" : "Nothing has been trained yet.";
  const key = findings.length ? JSON.stringify(findings) : calm;
  if (key === shownFindings) return;
  shownFindings = key;
  byId("findings").replaceChildren(...(findings.length ? findings.map(finding) : [calm]));
  setText(byId("top-finding"), findings.length ? `${findings[0].title} ↓` : ""); // the rest may be out of view
}

export function setUpProgress() {
  for (const show of [showScores, drawCurves, showFindings]) on("frame", show);
  onResize(byId("curves"), ([{ contentRect }]) => {
    size = [contentRect.width, contentRect.height];
    drawCurves();
  });
}
