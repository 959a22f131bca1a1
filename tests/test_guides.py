"""README.md and the guides, with their runs shrunk. tests/outside follows them at full size."""

import re
import subprocess

import pytest
import yaml
from conftest import ROOT
from guides import PAGES, Reader

SECTION = "actor_rollout_ref|actor|agent|algorithm|custom_reward_function|data|distillation|multi_turn|rewards|trainer"
KEY = rf"`((?:{SECTION})(?:\.[a-z_0-9]+)+|(?:ppo|lora|tree_max)_\w+)[`=]"


@pytest.fixture(scope="module")
def reader(treepo, tmp_path_factory):
    return Reader(treepo, tmp_path_factory.mktemp("guides"), shrink=True)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_work(reader, page):
    reader.follow(page)


def dotted(config, prefix=""):
    for name, value in config.items():
        yield f"{prefix}.{name}"
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}.{name}")


def test_the_keys_in_the_prose_exist(treepo):
    known = list(dotted(yaml.safe_load(subprocess.check_output([treepo, "train", "--dry-run"]))))

    def exists(key):
        """A page may leave out a key's first sections. treepo sft has further names."""
        sft = [treepo, "sft", "model.path=m", "data.train_files=f", f"{key}=null", "--dry-run"]
        return any(name.endswith("." + key) for name in known) or subprocess.run(sft, capture_output=True).stderr == b""

    keys = {key for page in PAGES.values() for key in re.findall(KEY, page.read_text())}
    assert len(keys) > 30
    assert [key for key in [*sorted(keys), "trainer.save_frequency"] if not exists(key)] == ["trainer.save_frequency"]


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
