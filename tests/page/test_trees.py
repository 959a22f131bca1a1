"""What a tree and its reader say of tokens, values and forks."""

import math
import random
import re

from playwright.sync_api import expect

from page import folders
from page.driver import card, chosen_ids, look
from page.folders import node

pytest_plugins = ["page.fixtures"]


def test_a_character_of_several_tokens_has_their_joint_probability_also_without_a_mouse(page, viewer, tmp_path):
    nodes = [node(0, None, ["a", ""]), node(1, 0, ["", "後", "b"])]
    nodes[0]["logprobs"], nodes[1]["logprobs"] = [0, math.log(0.02)], [math.log(p) for p in (0.03, 0.8, 0.5)]
    folders.write_trees(tmp_path, folders.tree(nodes, {1: 1}))
    page.goto(viewer + "/#runs?leaf=1")
    text, figures = page.locator(".reader article .text"), page.locator(".reader .figures")
    for holder in (text, card(page, 1)):
        expect(holder.locator(".token", has_text="後")).to_have_attribute("title", re.compile("probability 0.00048,"))
    text.press("ArrowRight")
    text.press("ArrowRight")
    expect(figures).to_have_text(re.compile(r'^"後": ids \d+ \d+ \d+, probability 0.00048,'))
    text.locator(".token").last.click()
    expect(figures).to_contain_text('"b": id 98, probability 0.5,')


def test_the_deciding_fork_is_where_the_tokens_differ(page, viewer, tmp_path):
    pieces = [(None, "ab"), (None, "ab"), (0, "cd"), (0, "cd"), (1, "ce"), (1, "ce")]
    nodes = [node(id, parent, list(text)) for id, (parent, text) in enumerate(pieces)]
    folders.write_trees(tmp_path, folders.tree(nodes, {2: 1, 3: 1, 4: 0, 5: 0}))
    page.goto(viewer)
    page.get_by_role("button", name="Compare at the deciding fork").click()
    expect(page.locator(".reader h3")).to_have_text("They split after 3 shared tokens")
    expect(page.locator(".node", has_text="deciding fork").locator(".text")).to_have_text(["cd", "cd", "ce", "ce"])
    expect(page.locator(".tree .parting")).to_have_text(["d", "d", "e", "e"])
    look(page, "parting")
    card(page, 3).locator(".compare").click()
    expect(page.locator(".reader h3")).to_have_text("They are equal: the same 4 tokens")
    expect(page.locator(".reader article .text")).to_have_text(["abcd", "abcd"])


def test_the_deciding_fork_of_a_random_tree_is_that_of_its_texts(page, viewer, tmp_path):
    def explained(paths, prefix):
        branches = {}
        for text, score in paths:
            if text.startswith(prefix):
                branches.setdefault(text[len(prefix) : len(prefix) + 1], []).append(score)
        mean = sum(map(sum, branches.values())) / sum(map(len, branches.values()))
        return sum(len(scores) * (sum(scores) / len(scores) - mean) ** 2 for scores in branches.values())

    draw = random.Random(0)
    page.goto(viewer)
    for _ in range(200):
        nodes, texts = [], {None: ""}
        for id in range(draw.randint(1, 12)):
            parent, own = draw.choice(list(texts)), draw.choices("aab", k=draw.randint(0, 3))
            nodes.append(node(id, parent, own))
            texts[id] = texts[parent] + "".join(own)
        forks = {n["parent"] for n in nodes}
        scores = {id: draw.random() for id in range(len(nodes)) if id not in forks or draw.random() < 0.2}
        paths = [(texts[id], score) for id, score in scores.items()]
        best = max((text[:n] for text, _ in paths for n in range(len(text) + 1)), key=lambda p: explained(paths, p))
        script = """async (wire) => {
          const fork = (await import("./page/tree.js")).finishedTree("", {}, wire).decidingFork;
          if (!fork) return null;
          const [first, second] = [fork.best, fork.worst].map((end) => end.pathTokens().map(({ text }) => text));
          const differs = first.findIndex((text, i) => text !== second[i]);
          return first.slice(0, differs < 0 ? first.length : differs).join("");
        }"""
        want = best if explained(paths, best) > 1e-20 else None
        assert page.evaluate(script, folders.tree(nodes, scores)) == want, (nodes, scores)


def test_rounding_is_no_change_of_value(page, viewer, tmp_path):
    scores = dict(enumerate([1, 1, 0, 0, 1, 1], start=2))  # the two running means of 2/3 differ in their last bit
    nodes = [node(0, None, ["a"]), node(1, None, ["b"]), *(node(id, id // 5, [str(id)]) for id in scores)]
    folders.write_trees(tmp_path, folders.tree(nodes, scores))
    page.goto(viewer)
    for id in (0, 1):
        card(page, id).scroll_into_view_if_needed()
        expect(card(page, id).locator(".gauge")).to_have_text("value 0.667")
        expect(card(page, id).locator(".token")).to_have_attribute("title", re.compile("advantage 0$"))
        expect(card(page, id).locator(".gain, .loss")).to_have_count(0)


def test_a_node_of_white_space_says_what_it_holds(page, viewer, tmp_path):
    folders.write_trees(tmp_path, folders.tree([node(0, None, ["  ", "\n", "\u200b"])], {0: 1}))
    page.goto(viewer)
    shown = card(page, 0).locator(".text").evaluate("text => getComputedStyle(text, '::after').content")
    assert shown == '"2 spaces, 1 line break, 1 × U+200B"'


def test_a_hit_and_a_linked_answer_come_into_view(page, viewer, tmp_path):
    filler = ["line\n"] * 300
    nodes = [node(id, None, [str(id), *filler]) for id in range(9)] + [
        node(9, 8, [" a Nee"]),
        node(10, 9, ["dle", "."]),
    ]
    other = folders.tree([node(0, None, ["hay"])], {0: 0})
    folders.write_trees(tmp_path, other, folders.tree(nodes, dict.fromkeys([*range(8), 10], 0)))
    folders.write_run(tmp_path, 1, **{f"critic/{i}": int for i in range(20)})
    page.goto(viewer + "/#runs?metrics=critic")
    page.fill("[name=search]", "needle")
    expect(page.locator("#group-rows tr")).to_have_count(1)
    page.locator("#group-rows .open").click()
    expect(page.locator(".reader mark")).to_have_text("a Needle")
    expect(page.locator(".reader mark")).to_be_in_viewport()
    assert chosen_ids(page) == [10]
    look(page, "hit")

    page.goto("about:blank")
    page.goto(viewer + "/#runs?metrics=critic&step=1&group=1&leaf=7")
    expect(page.locator(".reader article .bar")).to_be_in_viewport()
    expect(card(page, 7)).to_have_attribute("aria-selected", "true")
