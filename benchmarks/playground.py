"""How fast the playground feels, measured inside a real Chromium.

    python benchmarks/playground.py

The server starts with an empty cache, so every network is compiled for the first time. Times run
from the click to the paint that follows the page's update. A frame counts if it shows a new epoch.
"""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile

from playwright.sync_api import sync_playwright

SECONDS = 5
SPIRAL = "Untangle the spiral"
LARGEST = "data=spiral&hidden=16,16,16,16,16,16"
CHANGES = [
    "Add a neuron to layer 1",
    "Add a layer",
    "Add a neuron to layer 3",
    "Add a neuron to layer 2",
    "Add a layer",
    "Remove a neuron from layer 1",
    "Add a neuron to layer 4",
    "Add a neuron to layer 4",
]

# Clicks a button, and gives the seconds until each of the conditions has held in its turn.
WATCH = """async (button, conditions) => {
    const neurons = () => document.querySelectorAll('.hidden .node').length;
    const number = (id) => parseFloat(document.getElementById(id).textContent.replace(',', ''));
    const before = neurons();
    const tests = {
        shown: () => neurons() !== before,
        training: () => number('epoch') > 0,
        learnt: () => number('test-score') >= 98 && number('training-score') >= 98,
    };
    const [started, seconds] = [performance.now(), []];
    button.click();
    for (const name of conditions) {
        while (!tests[name]()) await new Promise(requestAnimationFrame);
        await new Promise(requestAnimationFrame);
        seconds.push((performance.now() - started) / 1000);
    }
    return seconds;
}"""

FRAMES = """async (seconds) => {
    const [end, seen] = [performance.now() + 1000 * seconds, new Set()];
    while (await new Promise(requestAnimationFrame) < end) {
        seen.add(document.getElementById('epoch').textContent);
    }
    return (seen.size - 1) / seconds;
}"""


def watch(page, button, *conditions):
    return page.get_by_role("button", name=button, exact=True).evaluate(WATCH, conditions)


def play(page, url):
    page.goto(url)
    page.get_by_role("button", name="Play", exact=True).click()
    page.locator("#test-loss", has_text=".").wait_for()
    page.wait_for_timeout(500)


def measure(page, url):
    page.goto(url)
    _, learnt = watch(page, SPIRAL, "shown", "learnt")
    print(f"spiral preset, to 98% on both sets: {learnt:.2f} s (goal: 3 s)")
    print(f"frames a second, spiral preset: {page.evaluate(FRAMES, SECONDS):.0f} (goal: 30)")
    for name, query in ("first", ""), ("largest", LARGEST), ("penguins", "data=penguins"):
        play(page, f"{url}?{query}")
        print(f"frames a second, {name} network: {page.evaluate(FRAMES, SECONDS):.0f} (goal: 30)")
    play(page, url)
    times = []
    for button in CHANGES:
        times.append(watch(page, button, "shown", "training"))
        page.wait_for_timeout(500)
    for what, seconds in zip(["shows", "trains"], zip(*times, strict=True), strict=True):
        goal = " (goal: 0.3 s)" if what == "shows" else ""
        print(
            f"a changed network {what} after: {statistics.median(seconds):.2f} s, at most "
            f"{max(seconds):.2f} s{goal}"
        )


def main():
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on the PATH.")
    command = [sys.executable, "-m", "netling", "playground", "--port", "0", "--no-browser"]
    with tempfile.TemporaryDirectory() as cache, sync_playwright() as playwright:
        environment = os.environ | {"NETLING_CACHE": cache}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server:
            try:
                browser = playwright.chromium.launch(
                    executable_path=chromium, args=["--disable-background-networking"]
                )
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                measure(page, server.stdout.readline().strip())
            finally:
                server.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
