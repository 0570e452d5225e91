// "Take it home": the Python, the model file and the link.

import { ask } from "./connection.js";
import { byId, element, setText } from "./dom.js";
import { bytesOf } from "./palette.js";
import { setPlaying } from "./player.js";
import { report } from "./state.js";

function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function onClick(id, action, done) {
  byId(id).onclick = () =>
    Promise.resolve(action())
      .then(
        () => done,
        (error) => error.message || "The playground has stopped.",
      )
      .then((status) => setText(byId("home-status"), status));
}

async function open() {
  setPlaying(false); // so that the script, the model and the page all show one moment
  setText(byId("python"), (await ask("python")).python);
  setText(byId("home-status"), "");
  byId("home").showModal();
}

export function setUpHome() {
  const python = () => byId("python").textContent;
  byId("take-home").onclick = () => open().catch(report);
  byId("close-home").onclick = () => byId("home").close();
  onClick("copy-python", () => navigator.clipboard.writeText(python()), "Copied.");
  onClick("copy-link", () => navigator.clipboard.writeText(location.href), "Copied.");
  onClick("save-python", () => download("playground.py", python()), "");
  onClick(
    "save-model",
    async () => download("playground.netling", bytesOf((await ask("model")).model)),
    "",
  );
}
