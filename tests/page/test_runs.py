"""Finding and reading the groups of training runs."""

import json
import re
import shutil
import statistics
import subprocess

import pytest
from playwright.sync_api import expect

from page import folders
from page.driver import MARKUP, NARROW, copied, look, places, read_lines, style, viewing

pytest_plugins = ["page.fixtures"]

ROLES = [".sampled", ".call", ".result"]
COMMON = [
    "nano={warmup_steps:60,warmup_batch_size:4}",
    "data={val_max_samples:4,train_max_samples:8,train_batch_size:4}",
    "actor_rollout_ref.actor.ppo_mini_batch_size=4",
    'rewards.mix=["treepo/gsm8k = gsm8k + writing"]',
    "trainer={total_training_steps:4,threads:1}",
]


@pytest.fixture(scope="module")
def trained(treepo, tmp_path_factory):
    """Two real runs with a tool. The model is barely warm, so it is paid for its style."""
    top = tmp_path_factory.mktemp("runs")
    for name, own in {
        "a-trees": ["actor_rollout_ref.rollout.infer_mode=tree", "trainer.log_trees=3"],
        "b-chains": [f"actor_rollout_ref.model.path={top}/a-trees/warm_start", f"trainer.seed={2**53 + 1}"],
    }.items():
        command = [treepo, "train", "calculator-nano", *COMMON, *own, f"trainer.default_local_dir={top / name}"]
        subprocess.run(command, check=True)
    return top


@pytest.fixture(scope="module")
def url(treepo, trained):
    with viewing(treepo, trained) as address:
        yield address


def path_to(tree, id):
    return [] if id is None else [*path_to(tree, tree["nodes"][id]["parent"]), tree["nodes"][id]]


def text_of(nodes):
    return "".join(piece for node in nodes for piece in node["token_strs"])


def test_turns_calls_and_results_differ_and_the_advantages_are_the_trainers(page, url, trained):
    index, tree, leaf = next(
        (index, tree, leaf["node"])
        for index, tree in enumerate(read_lines(trained / "a-trees/trees/1.jsonl"))
        for leaf in tree["leaves"]
        if any(0 in node["response_mask"] for node in path_to(tree, leaf["node"]))
    )
    nodes = path_to(tree, leaf)
    results = [text_of([node]) for node in nodes if 0 in node["response_mask"]]
    page.goto(f"{url}/#runs?step=1&group={index}&leaf={leaf}&shade=advantage")
    text = page.locator(".reader article .text")
    expect(text.locator(".result")).to_have_text(results)
    assert text.text_content() == text_of(nodes)
    expect(text.locator(".turn")).to_have_count(len(results) + 1)
    expect(text.locator(".call").first).to_have_text(re.compile(r'^<tool_call>\{"name": "calc".*</tool_call>$', re.S))
    looks = [[style(text.locator(role).first, name) for name in ("color", "backgroundColor")] for role in ROLES]
    assert len(set(map(tuple, looks))) == len(ROLES)
    assert [
        part["text"] for part in json.loads(copied(page, "Copy JSON"))["parts"] if part["role"] == "result"
    ] == results

    expect(page.locator(".legend")).to_contain_text("the trainer's advantage")
    shown = page.locator(f'.node[data-id="{nodes[0]["id"]}"]')
    shown.scroll_into_view_if_needed()
    advantage = float(shown.locator(".token").first.get_attribute("title").rpartition("advantage ")[2])
    assert advantage == float(f"{tree['advantages'][nodes[0]['id']][0]:.3g}") != 0
    look(page, "tools")


def test_groups_are_sorted_filtered_and_searched(page, url, trained):
    groups = read_lines(trained / "a-trees/groups/2.jsonl")
    page.goto(url + "/#runs?step=2")
    expect(places(page)).to_have_text(["2:0", "2:1", "2:2", "2:3"])
    for name, measure in {
        "reward": lambda group: statistics.mean(group["scores"]),
        "spread": lambda group: statistics.pstdev(group["scores"]),
        "length": lambda group: statistics.mean(group["lengths"]),
    }.items():
        values = {f"2:{i}": measure(group) for i, group in enumerate(groups)}
        for falling in (True, False):
            page.locator(f"[data-sort={name}] button").click()
            expect(places(page)).to_have_text(sorted(values, key=values.get, reverse=falling))
        middle = (min(values.values()) + max(values.values())) / 2
        for end, passes in {"min": middle.__le__, "max": middle.__ge__}.items():
            page.fill(f"[name={name}_{end}]", str(middle))
            expect(places(page)).to_have_text([p for p in sorted(values, key=values.get) if passes(values[p])])
            page.fill(f"[name={name}_{end}]", "")
        expect(places(page)).to_have_count(4)

    tree = read_lines(trained / "a-trees/trees/2.jsonl")[2]
    answer = max((text_of(path_to(tree, leaf["node"])) for leaf in tree["leaves"]), key=len)
    page.fill("[name=search]", max(answer.splitlines(), key=len).upper())
    expect(places(page)).to_have_text(["2:2"])
    expect(page.locator("#sample .prompt .text")).to_have_text(tree["prompt"])
    page.fill("[name=search]", groups[3]["prompt"])
    expect(places(page)).to_have_text(["2:3"])
    expect(page.locator("#sample")).to_contain_text("kept no tree of group 2:3. It has trainer.log_trees=3")
    expect(page.locator("#group-count")).to_contain_text("The search read the answers of 3 of 4 groups; of the others")


def test_by_default_every_group_is_read_and_searched(page, url, trained):
    trees = read_lines(trained / "b-chains/trees/2.jsonl")
    best = max(trees, key=lambda tree: statistics.mean(leaf["score"] for leaf in tree["leaves"]))
    page.goto(url + "/#runs?of=b-chains&step=2")
    page.locator("[data-sort=reward] button").click()
    expect(places(page).first).to_have_text(f"2:{best['group']}")
    page.locator("#group-rows .open").first.click()
    expect(page.locator("#sample .prompt .text")).to_have_text(best["prompt"])
    page.fill("[name=search]", max(text_of(trees[3]["nodes"][-1:]).splitlines(), key=len))
    expect(page.locator("#group-count")).to_contain_text("The search read the answers of 4 of 4 groups.")
    expect(places(page).filter(has_text="2:3")).to_be_visible()


def test_dropped_groups_are_counted_and_a_run_says_why_it_ended(page, viewer, treepo, trained, tmp_path):
    def train(name, *own):
        model = f"actor_rollout_ref.model.path={trained}/a-trees/warm_start"
        filtered = ["algorithm.filter_groups={enable:true,max_num_gen_batches:9}", "actor_rollout_ref.rollout.n=2"]
        command = [treepo, "train", "calculator-nano", *COMMON, model, *filtered, "trainer.val_before_train=false"]
        return subprocess.run([*command, *own, f"trainer.default_local_dir={tmp_path / name}"], check=False).returncode

    assert train("barren", "actor_rollout_ref.rollout.top_k=1") != 0
    assert train("filtered", "data.gen_batch_size=8", "actor_rollout_ref.rollout.temperature=0.3") == 0
    row = max(read_lines(tmp_path / "filtered/metrics.jsonl"), key=lambda row: row["groups/no_signal_ratio"])
    sampled = 8 * row["train/num_gen_batches"]
    flat = round(sampled * row["groups/no_signal_ratio"])
    assert flat > 0
    page.goto(f"{viewer}/#runs?step={row['step']}")
    counted = rf"No signal in {flat} of {sampled} groups .* dropped {sampled - 4}, and trained on the 4 groups below"
    expect(page.locator("#group-count")).to_have_text(re.compile(counted))
    endings = [
        re.compile("^barren failed before it finished a step: .*too easy or too hard"),
        "filtered finished at step 4.",
    ]
    expect(page.locator("#endings li")).to_have_text(endings)
    look(page, "endings")


def test_a_prompt_is_followed_and_a_reload_restores_the_selection(page, url, trained):
    steps = {step: read_lines(trained / f"a-trees/groups/{step}.jsonl") for step in range(1, 5)}
    prompt = steps[1][1]["prompt"]
    want = [f"{step}:{i}" for step, groups in steps.items() for i, g in enumerate(groups) if g["prompt"] == prompt]
    assert len(want) == 2
    page.goto(url + "/#runs?step=1")
    page.get_by_role("button", name="Follow").nth(1).click()
    expect(places(page)).to_have_text(want)
    expect(page.locator("#sample .summary")).to_contain_text("group 1:1")
    page.locator("#sample .leaf .reason").first.click()
    page.locator("#sample .compare").last.click()
    page.select_option(".shade", "entropy")
    page.get_by_role("checkbox", name="b-chains").uncheck()
    page.select_option("[name=x]", "tokens")
    expect(page.locator(".values").first).to_contain_text("tokens")
    before = page.locator(".reader article").all_text_contents()
    assert len(before) == 2

    page.reload()
    expect(page.locator(".reader article")).to_have_text(before)
    expect(places(page)).to_have_text(want)
    expect(page.locator(".shade")).to_have_value("entropy")
    expect(page.locator("[name=x]")).to_have_value("tokens")
    expect(page.get_by_role("checkbox", name="b-chains")).not_to_be_checked()
    page.click("#unfollow")
    expect(places(page)).to_have_text(["1:0", "1:1", "1:2", "1:3"])


def test_configs_are_compared_exactly(page, url):
    page.goto(url)
    page.click("#config-count")
    rows = {
        row[0]: row[1:] for row in (text.split("\t") for text in page.locator("#config-table tr").all_inner_texts())
    }
    assert rows["key"] == ["a-trees", "b-chains"]
    assert rows["actor_rollout_ref.rollout.infer_mode"] == ["tree", "vanilla"]
    assert rows["trainer.seed"][1] == str(2**53 + 1)
    assert "data.train_batch_size" not in rows
    page.set_viewport_size(NARROW)
    expect(places(page)).to_have_count(4)
    for box in page.locator(".scrolls").all():  # on a phone no value lies off screen
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    look(page, "tables")
    expect(page.locator("#config-count")).to_have_text(f"The configs differ in {len(rows) - 1} keys")


def test_a_step_without_trees_says_so(page, url):
    page.goto(url)
    for move, message in [
        (lambda: page.fill("#step-slider", "0"), "Step 0 has no groups: it is the model before training."),
        (
            lambda: page.fill("#step", "99") or page.press("#step", "Enter"),
            "There is no step 99: the run ended at step 4.",
        ),
    ]:
        expect(page.locator("#sample .summary")).to_contain_text("group 4:0")
        move()
        expect(page.locator("#sample")).to_contain_text(message)
        expect(page.locator(".node, #group-rows tr")).to_have_count(0)
        page.click("#latest")


@pytest.mark.parametrize("run", sorted(folders.RELEASED.glob("*/run")), ids=lambda run: run.parent.name)
def test_a_run_of_an_earlier_release_shows_what_it_holds(page, treepo, run):
    name, rows = run.relative_to(folders.RELEASED), read_lines(run / "metrics.jsonl")
    tree = read_lines(run / "trees/1.jsonl")[0]
    groups = read_lines(run / "groups/1.jsonl") if (run / "groups").exists() else [tree]
    leaf = tree["leaves"][0]["node"]
    with viewing(treepo, folders.RELEASED) as url:
        page.goto(f"{url}/#runs?run={name}&step=1&leaf={leaf}&metrics=/&shade=advantage")
        expect(page.locator(".values th").first).to_have_text(str(name))
        expect(page.locator("figure")).to_have_count(len({name for row in rows for name in row} - {"step"}))
        expect(page.locator("#group-rows .open")).to_have_text([group["prompt"] for group in groups])
        expect(page.locator(".node:not(.prompt)")).to_have_count(len(tree["nodes"]))
        ends = [end["score"] for end in tree["leaves"]]
        shown = page.locator(".node .leaf .gauge").evaluate_all("all => all.map((gauge) => Number(gauge.title))")
        assert sorted(shown) == sorted(ends)
        whose = "the trainer's advantage" if "advantages" in tree else "a node's mean reward minus the prompt's"
        expect(page.locator(".legend")).to_contain_text(whose if len(set(ends)) > 1 else "advantage")
        assert copied(page, "Copy text") == text_of(path_to(tree, leaf))
        ratio = next(row for row in rows if row["step"] == 1).get("groups/no_signal_ratio")
        share = "1 stored group" if ratio is None else f"{ratio:.0%} of the sampled groups"
        expect(page.locator("#group-count")).to_contain_text(share)
        expect(page.get_by_role("alert")).to_be_hidden()


def test_the_share_without_signal_and_markup_in_a_run(page, viewer, tmp_path):
    nodes = [folders.node(0, None, [MARKUP]), folders.node(1, None, ["b"]), folders.node(2, None, ["c"])]
    scores = [[0.1, 0.1, 0.1], [1, 1, 1], [0, 0, 0], [0.1, 0.1, 1]]
    trees = [folders.tree(nodes, dict(enumerate(own)), MARKUP, ground_truth=2**53 + 1) for own in scores]
    for name in ("<img src=x>", "b"):
        folders.write_trees(tmp_path / name, *trees)
        (tmp_path / name / "config.yaml").write_text(json.dumps({MARKUP: name}))
    page.goto(viewer + "/#runs?leaf=0")
    expect(page.locator("#group-count")).to_have_text("No signal in 3 of 4 stored groups (75%).")
    expect(page.locator("#run-list label")).to_have_text(["<img src=x>", "b"])
    expect(page.locator("#config-table th[scope=row]")).to_have_text(MARKUP)
    expect(page.locator(".reader article .text")).to_have_text(MARKUP)
    expect(page.locator("#sample .summary")).to_contain_text(f"truth {2**53 + 1}")
    expect(page.get_by_text("deciding fork", exact=True)).to_have_count(0)


def test_a_call_is_found_across_tokens_and_nodes(page, viewer, tmp_path):
    nodes = [
        folders.node(0, None, ["Let me", " see", "<", "tool"]),
        folders.node(1, 0, ["_call>", "{}", "</tool_call>", "<end>"]),
        folders.node(2, 1, ["7"], mask=0),
        folders.node(3, 2, ['{"name": "f", ', '"parameters": {}}']),
    ]
    folders.write_trees(tmp_path, folders.tree(nodes, {3: 1}, episodes=True))
    page.goto(viewer + "/#runs?leaf=3")
    expect(page.locator(".reader .call")).to_have_text(["<tool_call>{}</tool_call>", '{"name": "f", "parameters": {}}'])
    expect(page.locator('.node[data-id="0"] .call')).to_have_text("<tool")


def test_a_damaged_step_and_a_missing_run_are_named(page, viewer, tmp_path):
    shutil.copytree(folders.RELEASED / "0.1.0-ppo/run", tmp_path / "run")
    (tmp_path / "run/trees/1.jsonl").write_text('{"prompt": "a", "nodes": [\n')
    page.goto(viewer)
    expect(page.locator("#sample .summary")).to_contain_text("group 2:0")
    page.fill("#step-slider", "0")
    expect(page.get_by_role("alert")).to_contain_text("step 1: the trees are damaged")
    expect(page.locator(".node, #group-rows tr")).to_have_count(0)
    page.goto(viewer + "/#runs?run=gone&step=x&from=y&sort=z&x=constructor")
    expect(page.get_by_role("alert")).to_have_text("This folder has no run named gone. Choose one from the list.")
