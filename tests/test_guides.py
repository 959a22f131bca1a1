"""README.md and the guides, with their runs shrunk. tests/outside follows them at full size."""

import re
import subprocess

import pytest
from conftest import ROOT
from guides import PAGES, Reader

# Where the pages let a key start, when they have named its section.
SECTIONS = ["", "actor_rollout_ref.", "actor_rollout_ref.rollout.", "trainer.v1."]
KEY = r"(?:actor_rollout_ref|actor|agent|algorithm|custom_reward_function|data|distillation|multi_turn|rewards|trainer)"


@pytest.fixture(scope="module")
def reader(treepo, tmp_path_factory):
    return Reader(treepo, tmp_path_factory.mktemp("guides"), shrink=True)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_work(reader, page):
    reader.follow(page)


def is_key(treepo, key):
    """Asks treepo train, and then treepo sft, which has further names."""
    tries = [["train", f"{section}{key}=null"] for section in SECTIONS] + [["sft", f"{key}=null"]]
    runs = (subprocess.run([treepo, *words, "--dry-run"], capture_output=True, text=True) for words in tries)
    return any("is not a known key" not in run.stderr for run in runs)


def test_the_keys_in_the_prose_exist(treepo):
    assert not is_key(treepo, "trainer.save_frequency")
    keys = {key for page in PAGES.values() for key in re.findall(rf"`({KEY}(?:\.\w+)+)[`=]", page.read_text())}
    keys = {key for key in keys if not re.search(r"\.(py|[A-Z]\w+)$", key)}  # files, and names in Go
    assert len(keys) > 30
    assert [key for key in sorted(keys) if not is_key(treepo, key)] == []


def test_the_messages_in_troubleshooting_exist():
    files = subprocess.check_output(["git", "ls-files", "*.go", ":!*_test.go"], cwd=ROOT, text=True).split()
    source = re.sub(r'"\s*\+\s*"', "", "".join((ROOT / file).read_text() for file in files))
    messages = re.findall(r'^\| "(.+?)"', PAGES["troubleshooting"].read_text(), re.M)
    assert len(messages) > 5
    assert [message for message in messages if message not in source] == []


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\necho reward 1\n```\n```text\nscore 1\n```",
        "```sh\ntreepo serve --no-such-flag --port 8000\n```",
        "```sh not-run\ntreepo serve --no-such-flag\n```",
        "```sh not-run\ntorchrun --no-python treepo train countdown-nano trainer.sed=1\n```",
        "```sh not-run\npython examples/gone.py\n```",
        "```sh not-run\nmake gone\n```",
        "```bash\ntrue\n```",
    ],
)
def test_a_wrong_page_fails(reader, page):
    with pytest.raises(AssertionError):
        reader.follow_text(page)
