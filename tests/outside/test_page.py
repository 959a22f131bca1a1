"""The web page's long form: a real model, very large trees, and a whole run with tools."""

import json
import os
import re
import subprocess

from page import folders
from page.driver import chosen_ids, copied, grow, look, read_lines, settle
from playwright.sync_api import expect

pytest_plugins = ["page.fixtures"]


def test_a_real_models_answers_part_at_the_deciding_fork(page, smol_url):
    page.goto(smol_url)
    fields = {"growth": "split", "max_width": 6, "max_token_per_step": 16, "max_depth": 1, "temperature": 0.6}
    grow(page, "What is 17 + 25?", reward="arithmetic", ground_truth=42, seed=7, **fields)
    page.get_by_role("button", name="Compare at the deciding fork").click()
    better, worse = (json.loads(copied(page, "Copy JSON", column)) for column in range(2))
    assert (better["reward"], worse["reward"]) == (1, 0)
    assert re.findall(r"\d+", better["text"])[-1] == "42"
    shared = len(os.path.commonprefix([better["token_ids"], worse["token_ids"]]))
    expect(page.locator(".reader h3")).to_contain_text(f"after {shared} shared")
    page.locator("h1").click()  # which takes the tick off the last button
    look(page, "readme")


def test_a_large_or_deep_tree_draws_only_the_tokens_in_view(page, viewer, tmp_path):
    deep = [folders.node(id, id - 1 if id else None, ["a"]) for id in range(4000)]
    folders.write_trees(tmp_path, folders.wide_tree(200), folders.tree(deep, {3999: 1}))
    page.goto(viewer)
    expect(page.locator("#sample .summary")).to_contain_text("256 trajectories of 409,600 tokens, from 102,000")
    last = page.locator('.node[data-id="509"]')
    last.locator(".reason").click()
    expect(last.locator(".token").last).to_be_visible()
    assert len(json.loads(copied(page, "Copy JSON"))["token_ids"]) == 1600
    settle(page)
    assert page.locator(".token").count() < 5000

    page.locator("#group-rows .open").last.click()
    expect(page.locator("#sample .summary")).to_contain_text("1 trajectory of 4,000 tokens")
    page.locator(".prompt").click()
    assert chosen_ids(page) == [3999] and copied(page, "Copy text") == "a" * 4000


def test_a_run_with_tools_is_watched_while_it_learns(page, viewer, treepo, tmp_path):
    page.goto(viewer)
    expect(page.get_by_role("alert")).to_contain_text("No run has written a step")
    settings = ["actor_rollout_ref.rollout.infer_mode=tree"]
    command = [treepo, "train", "calculator-nano", *settings, f"trainer.default_local_dir={tmp_path}"]
    scores = page.locator("figure", has_text="critic/score/mean").locator("td")
    for steps in (10, 20):  # the second resumes the first
        subprocess.run([*command, f"trainer.total_training_steps={steps}"], check=True)
        last = read_lines(tmp_path / "metrics.jsonl")[-1]
        expect(scores).to_have_text([f"step {steps}", repr(last["critic/score/mean"])])
        flat = round(16 * last["groups/no_signal_ratio"])
        expect(page.locator("#group-count")).to_contain_text(f"No signal in {flat} of 16 groups")

    page.locator("[data-sort=spread] button").click()
    page.locator("#group-rows .open").first.click()
    page.get_by_role("button", name="Compare at the deciding fork").click()
    page.select_option(".shade", "advantage")
    better, worse = (json.loads(copied(page, "Copy JSON", column)) for column in range(2))
    assert better["reward"] > worse["reward"]
    calls, results = ([part["text"] for part in better["parts"] if part["role"] == r] for r in ("call", "result"))
    sums = [sum(map(int, re.findall(r"[+-]?\d+", call))) for call in calls]
    assert results == [f"={total};" for total in sums] != []
    look(page, "run")
