"""The web page, in Chromium. With SCREENSHOTS set to a folder, it leaves pictures there."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright
from treepo import Server

MARKUP = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"


@pytest.fixture
def page():
    """A page that must meet no error, and ask no other server for anything."""
    with sync_playwright() as playwright:
        page, errors, hosts = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        expect.set_options(timeout=60_000)
        yield page
        assert not errors and len(hosts) == 1 and page.title() == "treepo"


def photograph(page, name):
    for scheme in ("light", "dark") if "SCREENSHOTS" in os.environ else ():
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=f"{os.environ['SCREENSHOTS']}/{name}-{scheme}.png", full_page=True)


def grow(page, prompt, **fields):
    page.fill("#prompt", prompt)
    for name, value in fields.items():
        page.fill(f"[name={name}]", str(value))
    page.click("#go")


def test_a_tree_grows(page, smol_url):
    page.goto(smol_url)
    page.select_option("[name=reward]", "arithmetic")
    grow(page, "What is 17 + 25?", seed=3, ground_truth=42, max_depth=3, max_token_per_step=12)
    expect(page.locator(".leaf")).to_have_count(6)
    expect(page.locator(".summary")).to_contain_text("saved")
    expect(page.locator(".reward").first).to_contain_text("reward")

    def shades(by):
        page.select_option("#shade", by)
        return page.eval_on_selector_all(".token", "all => all.map(e => getComputedStyle(e).backgroundColor)")

    assert len(set(shades("none"))) == 1 and shades("entropy") != shades("probability")
    photograph(page, "tree")
    grow(page, "a", temperature="1e300")
    expect(page.get_by_role("alert")).to_contain_text("temperature")


def test_markup_stays_text_behind_a_key(page, tiny):
    with Server(tiny[0], api_key="key", answer_start_tag=MARKUP, force_answer_remaining_token=100) as server:
        page.goto(server.url)
        page.fill("#key", "key")
        page.press("#key", "Enter")
        grow(page, MARKUP, seed=1, max_token_per_step=100, max_depth=2)
        expect(page.locator(".leaf")).to_have_count(6)
    assert MARKUP in "".join(page.locator(".node .forced").all_text_contents())
    expect(page.locator(".prompt")).to_have_text(MARKUP)
    assert page.locator("#grown script, #grown img").count() == 0


def test_runs_are_shown_side_by_side_and_live(page, treepo, tiny, tmp_path):
    def train(name, mode, steps):
        settings = [
            "nano.warmup_steps=150",
            "algorithm.filter_groups.enable=false",
            "data={train_batch_size:8,val_max_samples:16}",
            f"actor_rollout_ref.rollout.infer_mode={mode}",
            f"trainer={{total_training_steps:{steps},test_freq:4}}",
            f"trainer.default_local_dir={tmp_path / name}",
        ]
        subprocess.run([treepo, "train", *settings], check=True)

    train("<b>plain", "vanilla", 12)
    train("trees", "tree", 8)
    with Server(tiny[0], runs_dir=tmp_path) as server:
        page.goto(server.url + "/#runs")
        expect(page.locator("#run-list label")).to_have_text(["<b>plain", "trees"])
        points = page.locator("figure", has_text="critic/score/mean").locator("circle")
        expect(points).to_have_count(12 + 8)
        train("trees", "tree", 12)
        expect(points).to_have_count(12 + 12)
        page.select_option("#sample-run", "trees")
        page.fill("#step", "2")
        expect(page.locator("#step-number")).to_have_text("3")
        expect(page.locator("#samples .leaf")).to_have_count(8)
        photograph(page, "runs")
