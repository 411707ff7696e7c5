import os
import sys

import pytest


def complete(cli, line):
    words = ["pausepoint", *line.split(" ")]
    os.environ.update(
        _PAUSEPOINT_COMPLETE="bash_complete",
        COMP_WORDS=" ".join(words),
        COMP_CWORD=str(len(words) - 1),
    )
    result = cli.process()
    assert (result.code, result.err) == (0, "")
    return [offer.partition(",")[2] for offer in result.out.split()]


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("rep", ["repair", "replay"]),
        ("show order-", ["order-2", "order-1"]),
        ("edit order-1 --as-node p", ["pick", "pack"]),
        ("--graph shop.py : orders --db = runs.db show my", ["my:order-3"]),
        ("show my : or", ["order-3"]),
        ("resume --db nowhere.db ", []),
    ],
)
def test_words_are_completed_without_the_users_code(shop, line, offers):
    for thread in ("order-1", "order-2", "my:order-3", "order-$(date)"):
        shop.start(thread)
    os.unlink(sys.modules["shop"].__file__)
    assert complete(shop, line) == offers


def test_checkpoints_and_questions_are_completed_for_the_thread_named(shop):
    paused = shop.start("a", "survey")
    assert complete(shop, "show a --checkpoint ")[0] == paused["checkpoint_id"]
    assert complete(shop, "resume a --interrupt ") == [each["id"] for each in paused["interrupts"]]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script(cli, shell):
    assert f"_PAUSEPOINT_COMPLETE={shell}_complete" in cli("completion", shell).out
