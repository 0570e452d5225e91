// The data card: toy shapes, the user's own table, and its columns.

import { blank, byId, element, fillMenu, notify, refill, setText } from "./dom.js";
import { mark } from "./palette.js";
import { change, on, state, update, wanted } from "./state.js";

const TABLE_SETTINGS = ["target", "task", "ignore", "across", "up"];
const THUMBNAIL = 44;

// A link for a table opens without that table, and its settings wait here for the file.
let link = new URLSearchParams(location.search).get("data") === "table" ? location.search : null;
let chosenFile = null;

function shapeTile([name, { places, shades }]) {
  const canvas = element("canvas");
  const { pen } = blank(canvas, THUMBNAIL, THUMBNAIL);
  places.forEach(([x, y], at) => mark(pen, x * THUMBNAIL, (1 - y) * THUMBNAIL, 1.3, shades[at]));
  const title = name === "xor" ? "XOR" : name[0].toUpperCase() + name.slice(1);
  return element("button", { class: "tile", type: "button", "data-source": name }, canvas, title);
}

function asText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([file]));
  });
}

async function openFile(file) {
  const most = state.choices.limits.bytes;
  if (file.size > most) {
    const sizes = `${(file.size / 1e6).toFixed(1)} MB, but the playground takes up to ${most / 1e6} MB`;
    return notify(
      `${file.name} has ${sizes}. Use a part of it here, and all of it with \`netling train\`.`,
    );
  }
  const content = await asText(file).catch(() => null);
  if (content === null) return notify(`${file.name} cannot be read. Choose it again.`);
  chosenFile = { name: file.name, content };
  for (const control of byId("reading").querySelectorAll("[data-option]")) control.value = "";
  const query = new URLSearchParams(state.query);
  TABLE_SETTINGS.forEach((name) => query.delete(name));
  await upload(link ?? String(query));
}

async function upload(query) {
  const given = [...byId("reading").querySelectorAll("[data-option]")].filter((each) => each.value);
  const { ignore, ...reading } = Object.fromEntries(
    given.map((each) => [each.dataset.option, each.value]),
  );
  // A table with a faulty column never gets as far as the boxes that would leave it out.
  for (const name of ignore?.split(",") ?? [])
    query += `&ignore=${encodeURIComponent(name.trim())}`;
  const request = { ...chosenFile, reading };
  if (await update("upload", { ...request, query })) [state.upload, link] = [request, null];
  else Object.assign(byId("reading"), { hidden: false, open: true });
}

function columnBox({ name, role, reason, usable }) {
  function onchange(event) {
    const others = wanted().ignore.filter((each) => each !== name);
    change({ ignore: event.target.checked ? others : [...others, name] });
  }
  const checked = usable && role !== "ignored";
  const box = element("input", {
    type: "checkbox",
    "data-key": name,
    checked,
    disabled: !usable,
    onchange,
  });
  const kind = element("small", {}, role === "ignored" ? "" : role);
  return element("label", { title: `${name}: ${reason}` }, box, element("span", {}, name), kind);
}

function show() {
  const { settings, scene } = state;
  for (const tile of byId("shapes").children) {
    tile.setAttribute("aria-pressed", tile.dataset.source === settings.data);
  }
  byId("noise").hidden = Boolean(scene.table);
  byId("table").hidden = !scene.table;
  byId("reading").hidden = settings.data !== "table";
  if (!scene.table) return;
  const { name, names, target, columns, notes } = scene.table;
  setText(byId("table-name"), name);
  fillMenu(
    byId("target"),
    names.map((each) => [each, each]),
    target,
  );
  byId("task").value = settings.task;
  refill(byId("columns"), columns.map(columnBox));
  byId("table-notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
}

export function setUpData() {
  byId("shapes").prepend(...Object.entries(state.choices.shapes).map(shapeTile));
  for (const tile of byId("shapes").children) {
    tile.onclick = () => change({ data: tile.dataset.source });
  }
  const picker = byId("file");
  byId("own").onclick = () => picker.click();
  picker.onchange = () => {
    if (picker.files.length) openFile(picker.files[0]);
    picker.value = ""; // so that the same file can be chosen again, once it has been fixed
  };
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) openFile(event.dataTransfer.files[0]);
  });
  byId("reading").onchange = () => upload(link ?? state.query);
  byId("target").onchange = (event) => change({ target: event.target.value, task: "" });
  byId("task").onchange = (event) => change({ task: event.target.value });
  on("settings", show);
}
