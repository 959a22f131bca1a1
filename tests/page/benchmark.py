"""Times the page on a run of 20,000 steps, and on a tree of 256 paths and 102,000 tokens. Usage: benchmark.py TREEPO"""

import pathlib
import random
import statistics
import sys
import tempfile

from page import folders
from page.driver import WIDE, chromium, read_lines, viewing

REPEATS = 5

# Each script ends a frame after its work shows, and gives milliseconds.
FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
OPEN = f"""async () => {{
  while (!document.querySelector("canvas") || !document.querySelector("#sample .node")) await {FRAME};
  await {FRAME};
  return performance.now();
}}"""
ACT = f"""async ([selector, shade]) => {{
  const start = performance.now(), element = document.querySelector(selector);
  if (shade) Object.assign(element, {{ value: shade }}).dispatchEvent(new Event("change"));
  else element.click();
  for (let i = 0; i < 2; i++) await {FRAME};
  return performance.now() - start;
}}"""
SCROLL = """async () => {
  const tree = document.querySelector(".tree"), times = [];
  tree.scrollIntoView();
  tree.scrollLeft = tree.scrollWidth;
  for (let last = await new Promise(requestAnimationFrame); times.length < 240; ) {
    tree.scrollTop += 50;
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
}"""


def write_long_run(folder):
    """Its rows have all the metrics of a real run's, and each step has trees."""
    stored = folders.RELEASED / "0.1.0-ppo/run"
    names = read_lines(stored / "metrics.jsonl")[-1].keys() - {"step"}
    folders.write_run(folder, 20_000, **dict.fromkeys(sorted(names), lambda step: random.random()))
    (folder / "trees").mkdir()
    trees = (stored / "trees/1.jsonl").read_bytes()
    for step in range(1, 20_001):
        (folder / f"trees/{step}.jsonl").write_bytes(trees)
    return f"{len(names)} metrics, {(folder / 'metrics.jsonl').stat().st_size / 1e6:.0f} MB"


def report(what, times):
    print(f"{what}: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")


def opened(browser, url):
    page = browser.new_page(viewport=WIDE)
    page.goto(url, wait_until="commit")
    return page, page.evaluate(OPEN)


def main(treepo):
    with tempfile.TemporaryDirectory() as top, chromium() as browser:
        size = write_long_run(pathlib.Path(top, "long"))
        folders.write_trees(pathlib.Path(top, "wide"), folders.wide_tree(200))
        with viewing(treepo, top) as url:
            for run, what in {"long": f"open 20,000 steps ({size})", "wide": "open the tree"}.items():
                times = []
                for _ in range(REPEATS):
                    page, milliseconds = opened(browser, f"{url}/#runs?run={run}")
                    times.append(milliseconds)
                    page.close()
                report(what, times)
            page, _ = opened(browser, f"{url}/#runs?run=wide")
            report("a frame while it scrolls", page.evaluate(SCROLL))
            report("shade it anew", [page.evaluate(ACT, [".shade", by]) for by in ["entropy", "advantage"] * 3])
            report("read a leaf", [page.evaluate(ACT, [f'[data-id="{300 + i}"]', None]) for i in range(REPEATS)])


if __name__ == "__main__":
    main(sys.argv[1])
