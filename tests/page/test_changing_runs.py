"""Runs that come, go, grow and are rewritten while the page is open, or before a link is followed."""

import shutil

from playwright.sync_api import expect

from page import folders
from page.driver import card, places, poll, style

pytest_plugins = ["page.fixtures"]


def reaches(page, step):
    poll(page)
    expect(page.locator(".values td").first).to_have_text(f"step {step}")
    expect(page.locator("#runs")).to_have_attribute("aria-busy", "false")


def test_a_link_keeps_its_run_and_colour_and_says_when_the_run_is_gone(page, viewer, tmp_path):
    folders.write_run(tmp_path / "e", 1)
    folders.write_steps(tmp_path / "f", 2)
    page.goto(viewer)
    card(page, 0).click()
    swatch = page.locator("#run-list label", has_text="f").locator(".swatch")
    colour = style(swatch, "background")

    for name in "abcdf":
        folders.write_steps(tmp_path / name, 3)
    shutil.rmtree(tmp_path / "e")
    page.reload()
    expect(page.locator(".reader article .text")).to_have_text("f 2:0")
    expect(page.locator(".reader .origin")).to_have_text("f, group 2:0")
    assert style(swatch, "background") == colour

    expect(page.locator(".changed")).to_have_count(0)
    folders.write_lines(tmp_path / "f/trees/2.jsonl", [folders.tree([folders.node(0, None, ["anew"])], {0: 1})])
    page.reload()
    expect(page.locator(".reader")).to_contain_text("The answer that was chosen is gone")

    shutil.rmtree(tmp_path / "f")
    page.reload()
    expect(page.locator("#sample")).to_have_text("The run f is gone from this folder. Choose another.")
    expect(page.locator("#group-rows tr")).to_have_count(0)
    page.get_by_role("checkbox", name="b").check()
    expect(page.locator("#sample .summary")).to_contain_text("b, group 2:0")
    expect(page.locator(".reader article")).to_have_count(0)


def test_back_undoes_each_choice(page, viewer, tmp_path):
    folders.write_steps(tmp_path / "a", 2)
    page.goto(viewer)
    page.locator("#group-rows .open").last.click()
    expect(card(page, 0)).to_contain_text("a 2:2")
    card(page, 0).click()
    expect(page.locator(".reader article")).to_have_count(1)
    page.go_back()
    expect(page.locator(".reader article")).to_have_count(0)
    page.go_back()
    expect(card(page, 0)).to_contain_text("a 2:0")


def test_a_new_step_takes_neither_what_is_typed_nor_the_focus(page, viewer, tmp_path):
    run = tmp_path / "a"
    folders.write_steps(run, 2)
    page.clock.install()
    page.goto(viewer)
    reaches(page, 2)
    page.fill("#step", "1")
    folders.write_steps(run, 3)
    reaches(page, 3)
    expect(page.locator("#step")).to_have_value("1")
    page.keyboard.press("Enter")
    expect(places(page)).to_have_text(["1:0", "1:1", "1:2"])

    row = page.locator("#group-rows .open").nth(1)
    for step, control in enumerate([row, card(page, 1)], start=4):
        page.click("#latest")
        expect(card(page, 0)).to_contain_text(f"a {step - 1}:0")
        control.focus()
        folders.write_steps(run, step)
        reaches(page, step)
        expect(control).to_be_focused()

    page.get_by_role("button", name="Follow").first.click()
    expect(places(page)).to_have_count(5)
    row.focus()
    folders.write_steps(run, 6)
    reaches(page, 6)
    expect(places(page)).to_have_count(6)
    expect(row).to_be_focused()


def test_rewritten_files_are_shown_anew(page, viewer, tmp_path):
    folders.write_steps(tmp_path, 2)
    page.clock.install()
    page.goto(viewer + "/#runs?step=1&leaf=0")
    expect(page.locator(".reader article .text")).to_contain_text("1:0")
    for name, old, new in [("trees/1", "1:0", "new"), ("groups/1", "prompt 0", "other"), ("metrics", ':1,"c', ':0,"c')]:
        path = tmp_path / f"{name}.jsonl"
        path.write_text(path.read_text().replace(old, new))
    poll(page)
    expect(page.locator(".reader article .text")).to_contain_text("new")
    expect(page.locator("#sample .summary")).to_contain_text("rewritten while it was open")
    expect(page.locator("#group-rows .open").first).to_have_text("other")
    page.locator(".plot").press("Home")
    expect(page.locator(".values td").first).to_have_text("step 0")


def test_a_request_that_hangs_is_marked_and_holds_up_no_other(page, viewer, tmp_path):
    folders.write_steps(tmp_path, 3)
    page.goto(viewer)
    expect(places(page).first).to_have_text("3:0")
    page.route("**/v1/runs/groups?*step=2", lambda route: None)
    page.fill("#step-slider", "1")
    expect(page.locator("#group-title")).to_have_text("Groups of step 2")
    expect(page.get_by_text("Loading…")).to_be_in_viewport()
    for stale in ("#group-table", "#sample"):
        expect(page.locator(stale)).to_have_css("opacity", "0.35")
    page.fill("#step-slider", "0")
    expect(places(page).first).to_have_text("1:0", timeout=20_000)  # well before the page gives up on the other
    expect(page.get_by_text("Loading…")).to_be_hidden()
    expect(page.locator("#sample")).to_have_css("opacity", "1")


def test_a_linked_run_with_half_written_files_shows_its_whole_steps(page, viewer, tmp_path, tmp_path_factory):
    run = tmp_path_factory.mktemp("elsewhere")
    (tmp_path / "linked").symlink_to(run)
    folders.write_steps(run, 3)
    for name in ("groups/3.jsonl", "trees/3.jsonl"):
        (run / name).write_text((run / name).read_text()[:40])
    (run / "metrics.jsonl").write_text((run / "metrics.jsonl").read_text()[:-9])
    page.goto(viewer)
    page.get_by_role("button", name="Follow").nth(1).click()
    expect(places(page)).to_have_text(["1:1", "2:1"])
    expect(page.locator("#sample .summary")).to_contain_text("linked, group 2:1")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.goto(viewer + "/#runs?step=3")
    expect(page.locator("#sample")).to_have_text("There is no step 3: the run has reached step 2.")
