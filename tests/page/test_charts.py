"""The charts of runs."""

import itertools
import re

from playwright.sync_api import expect

from page import folders
from page.driver import NARROW, look, poll, selection, settle, style, viewing

pytest_plugins = ["page.fixtures"]

SCORE = "critic/score/mean"

# Keeps, on each canvas, where its last drawing put each label.
WATCH_LABELS = """
const { clearRect, fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.clearRect = function (...box) {
  this.canvas.labels = [];
  clearRect.apply(this, box);
};
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
  this.canvas.labels.push({ text, axis: this.textAlign === "right" ? "y" : "x", left: x - left, right: x + right });
  fillText.call(this, text, x, y);
};
"""


def chart(page, metric=SCORE):
    return page.locator("figure", has=page.get_by_text(metric, exact=True))


def shows(page, step):
    expect(chart(page).locator("td")).to_have_text([f"step {step}", repr(folders.score(step))])


def test_any_step_of_a_long_run_gives_its_exact_value(page, viewer, tmp_path):
    folders.write_run(tmp_path, 20_000)
    page.goto(viewer)
    shows(page, 20_000)
    box = chart(page).locator(".u-over").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] / 4, middle)
    expect(chart(page).locator("td").first).to_have_text(re.compile(r"^step [45]\d{3}$"))
    shows(page, int(chart(page).locator("td").first.text_content().split()[1]))

    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, middle, steps=3)
    page.mouse.up()
    expect(page.locator("[name=to]")).not_to_have_value("")
    zoom = selection(page)
    assert abs(float(zoom["from"][0]) - 5000) < 100 and abs(float(zoom["to"][0]) - 10_000) < 100 and "step" not in zoom

    page.mouse.move(0, 0)
    page.goto(viewer + "/#runs?from=12340&to=12350")
    page.reload()
    plot = chart(page).locator(".plot")
    expect(plot.locator("canvas")).to_be_visible()
    for key, step in [("Home", 12_340), ("ArrowRight", 12_341), ("End", 12_350), ("ArrowRight", 12_351)]:
        plot.press(key)
        shows(page, step)
    expect(page.locator("[name=from]")).to_have_value("12341")
    plot.press("+")
    expect(page.locator("[name=from]")).to_have_value("12346")
    plot.press("Enter")
    expect(page.locator("#group-title")).to_have_text("Groups of step 12351")
    expect(plot.locator(".open-step")).to_be_visible()
    plot.press("Escape")
    expect(page.locator("[name=from]")).to_have_value("")
    plot.press("Home")
    shows(page, 1)
    plot.locator(".u-over").click()
    expect(page.locator("#group-title")).to_have_text(re.compile(r"^Groups of step (99|100)\d\d$"))


def test_a_null_is_a_gap_and_a_step_that_did_not_measure_is_not(page, viewer, tmp_path):
    rows = [{"step": step, SCORE: None if 100 < step < 300 and step != 200 else 1} for step in range(1, 401)]
    folders.write_lines(
        tmp_path / "metrics.jsonl", [r | {"val-core/a": 1} if r["step"] % 399 == 1 else r for r in rows]
    )
    page.goto(viewer)
    coloured = """(over, steps) => {
      const canvas = over.parentElement.querySelector("canvas");
      return steps.map((step) => {
        const x = over.offsetLeft + (over.offsetWidth * (step - 1)) / 399;
        const { data } = canvas.getContext("2d").getImageData(x - 1, 0, 3, over.offsetHeight);
        return data.some((red, i) => i % 4 === 0 && data[i + 3] > 50 && data[i + 2] - red > 60);
      });
    }"""
    expect(page.locator("canvas")).to_have_count(2)
    settle(page)
    steps = [50, 150, 200, 250, 350]
    assert chart(page).locator(".u-over").evaluate(coloured, steps) == [True, False, True, False, True]
    assert all(chart(page, "val-core/a").locator(".u-over").evaluate(coloured, steps))
    for key in ["Home", "PageDown", "PageDown", "PageDown"]:
        chart(page).locator(".plot").press(key)
    expect(chart(page).locator("td")).to_have_text(["step 121", "not finite"])
    look(page, "gap")


def test_a_click_brings_its_step_into_view_and_a_double_click_only_zooms_out(page, viewer, tmp_path):
    folders.write_run(tmp_path, 9, **{f"critic/{i}": int for i in range(20)})
    page.goto(viewer + "/#runs?metrics=critic&from=2&to=4")
    chart(page).locator(".u-over").dblclick()
    expect(page.locator("[name=from]")).to_have_value("")
    expect(page.locator("#group-title")).not_to_be_in_viewport()
    chart(page).locator(".u-over").click()
    expect(page.locator("#group-title")).to_have_text("Groups of step 5")
    expect(page.locator("#group-title")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#group-title")).to_have_text("Groups of step 9")


def test_seconds_and_tokens_are_summed_along_the_x_axis(page, viewer, tmp_path):
    folders.write_run(tmp_path / "new", 4, **{"timing_s/step": lambda step: step / 4, "perf/generated_tokens": int})
    folders.write_run(tmp_path / "old", 2, **{"timing_s/step": lambda step: 3})
    page.goto(viewer)
    places = chart(page).locator("td.quiet")
    page.select_option("[name=x]", "seconds")
    expect(places).to_have_text(["step 4, 2.5 seconds", "step 2, 6 seconds"])
    page.select_option("[name=x]", "tokens")
    expect(places).to_have_text(["step 4, 10 tokens"])
    expect(page.locator("#chart-note")).to_have_text("Runs without the metric perf/generated_tokens are left out: old.")
    page.fill("[name=metrics]", "GENERATED_")
    expect(page.locator("figcaption")).to_have_text(["perf/generated_tokens"])
    page.select_option("[name=x]", "steps")
    page.fill("[name=metrics]", "(")
    expect(page.locator("#chart-note")).to_contain_text("No metric has such a name")


def test_many_runs_differ_and_long_labels_fit(page, viewer, tmp_path):
    sizes = {
        "large": lambda step: -123_456_789 - step / 8,
        "huge": lambda step: step * 1e300,
        "tiny": lambda step: step * 1.1e-17,
        "close": lambda step: 0.123456 + step * 1e-8,
        "flat": lambda step: 0,
    }
    metrics = {f"size/{name}": of for name, of in sizes.items()} | {"perf/generated_tokens": lambda step: 987_654_321}
    names = [f"run-{i:02}" for i in range(16)]
    for i, name in enumerate(names):
        folders.write_run(tmp_path / name, 30, **metrics, **{"size/score": lambda step, i=i: i + step * i / 30})
    page.add_init_script(WATCH_LABELS)
    for zoom in ("&from=9876543000&to=9876544000", ""):
        page.goto(f"{viewer}/#runs?metrics=size/&x=tokens{zoom}" + "".join(f"&run={name}" for name in names))
        expect(page.locator("[name=to]")).to_have_value(zoom[-10:])
        page.set_viewport_size(NARROW | {"height": 5000})
        expect(page.locator("canvas")).to_have_count(6)
        settle(page)
        for width, labels in page.eval_on_selector_all("canvas", "all => all.map(c => [c.width, c.labels])"):
            assert all(label["left"] >= 0 and label["right"] <= width for label in labels), labels
            x, y = ([label for label in labels if label["axis"] == axis] for axis in "xy")
            assert all(a["right"] < b["left"] for a, b in itertools.pairwise(x)), x
            assert (
                len({label["text"] for label in y}) == len(y) >= 2 and len({label["text"] for label in x}) == len(x) > 0
            )

    legend = chart(page, "size/score").locator("th")
    expect(legend).to_have_text(names)
    lines = [style(swatch, "background") for swatch in legend.locator(".swatch").all()]
    assert len({re.search(r"oklch\(.*?\)", line)[0] for line in lines}) == len(names)
    look(page, "many")


def test_a_live_run_grows_goes_back_and_outlasts_its_server(page, treepo, tmp_path):
    page.clock.install()
    alert = page.get_by_role("alert")
    with viewing(treepo, tmp_path) as url:
        page.goto(url)
        expect(alert).to_contain_text("No run has written a step")
        for steps in (3, 5, 2):
            folders.write_run(tmp_path, steps)
            poll(page)
            shows(page, steps)
        folders.write_run(tmp_path, 3, **{SCORE: lambda step: step + 0.5})
        poll(page)
        expect(chart(page).locator(".value")).to_have_text("3.5")
        chart(page).locator(".plot").press("Home")
        expect(chart(page).locator(".value")).to_have_text("1.5")
    poll(page)
    expect(alert).to_contain_text("The server does not answer. Check that treepo is running at 127.0.0.1:")
    with viewing(treepo, tmp_path, port=url.rpartition(":")[2]):
        poll(page)
        expect(alert).to_be_hidden()
