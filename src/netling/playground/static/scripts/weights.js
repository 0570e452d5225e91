// The weights as lines between the neurons, and under each bundle of lines, its gradient.

import { blank, byId, clamp, element, setText, short } from "./dom.js";
import { NEGATIVE, POSITIVE } from "./palette.js";
import { state } from "./state.js";

const LINES_A_MILLISECOND = 15; // a crowd of lines is drawn less often than the other pictures
const DECADES = 7; // that a gradient's bar spans, up to 1

let ends = [];
let size = [0, 0];
let nextDrawing = 0;
let postponed = 0;

/** Find where the lines start and end. `columns` has the elements of each layer. */
export function measure(columns) {
  const frame = byId("diagram").getBoundingClientRect();
  [size, nextDrawing] = [[frame.width, frame.height], 0];
  ends = columns.map((nodes) =>
    nodes.map((node) => {
      const { left, right, top, height } = node.getBoundingClientRect();
      return {
        left: left - frame.left,
        right: right - frame.left,
        y: top + height / 2 - frame.top,
      };
    }),
  );
  const bars = ends.slice(1).map(([to], layer) => {
    const middle = (ends[layer][0].right + to.left) / 2;
    const title = `The size of the gradient for the weights into layer ${layer + 1}`;
    return element(
      "p",
      { class: "bar", "--at": `${middle}px`, title },
      element("i"),
      element("span"),
    );
  });
  byId("bars").replaceChildren(...bars);
}

function isInFocus(layer, from, to) {
  const { focus } = state.frame;
  return (
    !focus ||
    (focus[0] === layer && focus[1] === to) ||
    (focus[0] === layer - 1 && focus[1] === from)
  );
}

export function drawWeights() {
  const now = performance.now();
  clearTimeout(postponed);
  if (now < nextDrawing) {
    postponed = setTimeout(drawWeights, 100); // in case no other frame follows
    return;
  }
  nextDrawing = now + state.frame.weights.flat(2).length / LINES_A_MILLISECOND;
  const { pen } = blank(byId("lines"), ...size);
  pen.lineCap = "butt";
  state.frame.weights.forEach((kernel, layer) => {
    const crowd = ends[layer].length * ends[layer + 1].length;
    const thickest = clamp(20 / Math.sqrt(crowd), 1, 6);
    ends[layer].forEach((from, row) =>
      ends[layer + 1].forEach((to, unit) => {
        const weight = kernel[row][unit];
        const strength = Math.tanh(Math.abs(weight) / 2);
        const middle = (from.right + to.left) / 2;
        pen.globalAlpha =
          Math.min(0.04 + 0.4 * thickest * strength, 0.85) *
          (isInFocus(layer, row, unit) ? 1 : 0.12);
        // Lines up to one pixel wide are drawn several times faster, which a crowd needs.
        pen.lineWidth =
          crowd > 100 && strength < 0.5 ? 1 / devicePixelRatio : 0.4 + thickest * strength;
        pen.strokeStyle = weight > 0 ? POSITIVE : NEGATIVE;
        pen.beginPath();
        pen.moveTo(from.right, from.y);
        pen.bezierCurveTo(middle, from.y, middle, to.y, to.left, to.y);
        pen.stroke();
      }),
    );
  });
  [...byId("bars").children].forEach((bar, layer) => {
    const gradient = state.frame.gradients[layer];
    bar.style.setProperty(
      "--share",
      gradient ? clamp(1 + Math.log10(gradient) / DECADES, 0, 1) : 0,
    );
    setText(bar.lastChild, gradient === undefined ? "" : short(gradient, 2));
  });
}
