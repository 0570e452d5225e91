// The network as columns of neurons, with the buttons that change its shape.

import { ARROWS, byId, clamp, counted, element, onResize, refill, setText } from "./dom.js";
import { bytesOf, paint } from "./palette.js";
import { setFocus } from "./player.js";
import { change, on, state, wanted } from "./state.js";
import { drawWeights, measure } from "./weights.js";

const MOST_SHOWN = 16; // inputs or outputs
const DEEP = 3; // hidden layers, beyond which their controls have to be narrow

let columns = []; // for each layer from the inputs on, the elements that its lines end at

function resize(layer, by) {
  const hidden = [...wanted().hidden];
  if (layer >= hidden.length) return;
  hidden[layer] = clamp(hidden[layer] + by, 1, state.choices.limits.neurons);
  change({ hidden });
}

function addLayer() {
  const { hidden } = wanted();
  if (hidden.length < state.choices.limits.layers)
    change({ hidden: [...hidden, hidden.at(-1) ?? 4] });
}

function toggleFeature(name) {
  const { features } = wanted();
  const others = features.filter((each) => each !== name);
  change({ features: others.length < features.length ? others : [...features, name] });
}

function column(kind, top, nodes) {
  const shown = nodes.slice(0, MOST_SHOWN);
  const left = nodes.length - shown.length;
  const more = left ? [element("span", { class: "more" }, `and ${left} more`)] : [];
  const stack = element("div", { class: "nodes", "--count": shown.length }, ...shown, ...more);
  return element(
    "div",
    { class: `layer ${kind}` },
    element("div", { class: "top" }, ...top),
    stack,
  );
}

function inputNode({ name, label, used, picture }) {
  const text = element("span", {}, label);
  if (!picture) return element("div", { class: "node column", title: label }, text);
  const canvas = element("canvas");
  paint(canvas, bytesOf(picture));
  const attributes = {
    class: "node",
    type: "button",
    "aria-pressed": String(used),
    "data-key": name,
  };
  const title = `Switch ${label} ${used ? "off" : "on"}`;
  return element(
    "button",
    { ...attributes, title, onclick: () => toggleFeature(name) },
    text,
    canvas,
  );
}

function neuron(layer, unit) {
  const [look, lookAway] = [() => setFocus([layer, unit]), () => setFocus(null)];
  function onkeydown(event) {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [across, down] = ARROWS[event.key];
    const next = columns.slice(1, -1)[layer + across];
    next?.[clamp(unit + down, 0, next.length - 1)].parentElement.focus();
  }
  const attributes = {
    class: "node",
    type: "button",
    tabindex: unit ? -1 : 0, // the arrow keys reach the others
    "aria-label": `Neuron ${unit + 1} of layer ${layer + 1}`,
    "data-key": `neuron ${layer} ${unit}`,
  };
  const listeners = {
    onpointerenter: look,
    onfocus: look,
    onpointerleave: lookAway,
    onblur: lookAway,
  };
  return element("button", { ...attributes, ...listeners, onkeydown }, element("canvas"));
}

function hiddenColumn(width, layer, all) {
  function button(sign, label, by, limit) {
    const attributes = {
      type: "button",
      "aria-label": label,
      "aria-disabled": String(width === limit),
    };
    return element(
      "button",
      { ...attributes, "data-key": label, onclick: () => resize(layer, by) },
      sign,
    );
  }
  const stepper = element(
    "div",
    { class: "stepper" },
    button("−", `Remove a neuron from layer ${layer + 1}`, -1, 1),
    button("+", `Add a neuron to layer ${layer + 1}`, 1, state.choices.limits.neurons),
  );
  const count = all.length > DEEP ? String(width) : counted(width, "neuron");
  return column(
    "hidden",
    [stepper, count],
    Array.from({ length: width }, (_, unit) => neuron(layer, unit)),
  );
}

function outputNode(label) {
  const text = label ? [element("span", {}, label)] : [];
  return element("div", { class: "node", title: label }, element("canvas"), ...text);
}

function build() {
  const { settings, scene, choices } = state;
  const depth = settings.hidden.length;
  setText(byId("depth"), counted(depth, "hidden layer"));
  byId("remove-layer").setAttribute("aria-disabled", depth === 0);
  byId("add-layer").setAttribute("aria-disabled", depth === choices.limits.layers);
  const layers = [
    column("inputs", [scene.table ? "Columns" : "Features"], scene.inputs.map(inputNode)),
    ...settings.hidden.map(hiddenColumn),
    column("outputs", ["Output"], scene.outputs.map(outputNode)),
  ];
  byId("layers").classList.toggle("deep", depth > DEEP);
  byId("layers").style.setProperty("--columns", layers.length);
  refill(byId("layers"), layers);
  const ends = ".node:not([aria-pressed=false]) canvas, .column span";
  columns = layers.map((layer) => [...layer.querySelectorAll(ends)]);
  measure(columns);
}

function draw() {
  const { neurons, weights } = state.frame;
  neurons.forEach((text, layer) => {
    const shades = bytesOf(text);
    const size = shades.length / weights[layer][0].length;
    columns[layer + 1].forEach((canvas, at) =>
      paint(canvas, shades.subarray(at * size, (at + 1) * size)),
    );
  });
  drawWeights();
}

export function setUpDiagram() {
  byId("add-layer").onclick = addLayer;
  byId("remove-layer").onclick = () => change({ hidden: wanted().hidden.slice(0, -1) });
  on("settings", build);
  on("frame", draw);
  onResize(byId("diagram"), () => {
    if (!columns.length) return;
    measure(columns);
    drawWeights();
  });
}
