import re
from datetime import datetime
from pathlib import Path

import pytest

NASTY = "[bold]x\x1b[2J\x9b\u202e\r\nError: forged"


def test_threads_are_listed_and_filtered(shop):
    shop.start("a")
    shop.start("b", "survey")
    shop.start("c")
    shop.finish("c")

    def ids(*args):
        return [row["thread_id"] for row in shop("threads", "--json", *args).json]

    assert ids() == ["b", "a", "c"]
    assert ids("--limit", "1") == ids("graph:survey") == ["b"]
    assert ids("--status", "Done") == ["c"]
    assert ids("node:pack") == ["a"]
    assert ids("nothing") == []
    assert "Did you mean 'paused'" in shop("threads", "--status", "pasued").refused()
    (row,) = shop("threads", "node:pack", "--json").json
    assert (row["graph"], row["status"], row["next"]) == ("orders", "paused", ["pack"])
    assert datetime.fromisoformat(row["updated_at"]).tzinfo


def test_columns_line_up_around_wide_characters(shop):
    shop.start("注文")
    shop.start("abcd")
    _, narrow, wide = shop("threads").out.splitlines()
    assert narrow.index("orders") == wide.index("orders") + 2


def test_show_gives_the_head_or_a_checkpoint_by_its_prefix(shop):
    first = shop.start("a")
    assert (first["status"], first["next"], first["interrupts"]) == ("paused", ["pack"], [])
    assert first["channel_versions"]["items"] > first["channel_versions"]["note"]
    assert "pick" in first["versions_seen"]
    shop.finish("a")
    earlier = shop.show("a", "--checkpoint", first["checkpoint_id"][:-2])
    assert (earlier["values"], earlier["next"]) == (first["values"], ["pack"])
    assert "no checkpoint" in shop("show", "a", "--checkpoint", "zz").refused()


def test_show_prints_one_value_or_all_channels(shop):
    shop.start("a")
    assert shop("show", "a", "--key", "items[-1].name").out == "lamp\n"
    assert shop("show", "a", "--key", "note", "--json").json == "fragile"
    assert "Did you mean 'note'" in shop("show", "a", "--key", "ntoe").refused()
    assert "branch:to:pack" not in shop("show", "a").out
    assert re.search(r"branch:to:pack.*", shop("show", "a", "--channels").out)


def test_show_leaves_nothing_out_of_a_long_value(shop):
    shop.start("a", note="word " * 5_000 + "END", extra=[{"n": [n]} for n in range(500)])
    out = shop("show", "a").out
    assert "END" in out
    assert "[499]" in out


def test_history_is_searched_by_key_and_by_text(shop):
    shop.start("a")
    shop.finish("a")

    def nodes(query):
        return [row["nodes"] for row in shop("history", "a", "--search", query, "--json").json]

    assert nodes("key:ran") == [["ship"], ["pack"], ["pick"]]
    assert nodes("LAMP") == [["pick"]]
    assert len(shop("history", "a", "--limit", "2", "--json").json) == 2


def test_diff_goes_from_the_parent_or_from_a_to_b(shop):
    first = shop.start("a")["checkpoint_id"]
    shop.finish("a")
    last = shop.show("a")["checkpoint_id"]
    assert {each["key"] for each in shop("diff", "a", first, "--json").json} == {
        "items", "token", "ran",
    }  # fmt: skip
    by_key = {each["key"]: each for each in shop("diff", "a", first, last, "--json").json}
    assert by_key["ran"]["summary"] == "+2 items"
    assert "before" not in by_key["extra"]


def test_a_text_diff_folds_the_lines_that_did_not_change(shop):
    lines = [f"line {number}" for number in range(40)]
    shop.start("a", note="\n".join(lines))
    lines[20] = "line twenty"
    shop("edit", "a", "--set", "note=" + "\n".join(lines))
    out = shop("diff", "a").out
    assert "− line [-20-]" in out and "+ line {+twenty+}" in out
    assert "18 lines unchanged" in out and "17 lines unchanged" in out


def test_the_graph_is_drawn_from_a_thread_or_from_code(shop):
    shop.start("a")
    for result in (shop("graph", "a"), shop("graph", "--name", "orders")):
        assert re.search("pick.*pack.*ship", result.out, re.DOTALL)
    assert re.search("pick.*✓.*pack.*pending", shop("graph", "a").out, re.DOTALL)
    assert shop("graph", "a", "--json").json["nodes"] == ["pick", "pack", "ship"]


@pytest.mark.parametrize("command", ["show", "history", "diff", "log", "graph", "resume", "delete"])
def test_an_unknown_thread_is_named(shop, command):
    shop.start("a")
    assert "no thread 'b'" in shop(command, "b").refused()


def test_stored_text_cannot_steer_the_terminal_or_forge_a_line(shop):
    shop.start(NASTY, note=NASTY, extra={NASTY: NASTY})
    shop("edit", NASTY, "--set", f"note={NASTY * 2}", "--note", NASTY, "--reviewer", NASTY)
    commands = [("threads",), ("log", "--values"), ("history", NASTY, "--search", "forged")]
    commands += [(name, NASTY) for name in ("show", "diff")]
    for command in commands:
        for result in (shop(*command), shop(*command, "--json")):
            assert "[bold]x" in result.out
            assert not re.search("[\x1b\x9b\u202e\r]|^Error", result.out, re.MULTILINE)
    assert shop.show(NASTY)["values"]["note"] == NASTY * 2


def test_a_secret_value_is_masked_everywhere(shop):
    shop.start("a")
    for command in ("show a", "show a --key token", "diff a"):
        for result in (shop(*command.split()), shop(*command.split(), "--json")):
            assert "*****" in result.out
            assert "hunter2" not in result.out


def test_reading_creates_no_database(shop, home):
    assert "runs.db" in shop("threads").refused()
    Path("pyproject.toml").unlink()
    assert shop("threads", "--json").json == []
    assert "pausepoint run" in shop("threads").err
    assert not list(home.rglob("*.db"))


def test_threads_are_filtered_and_sorted_by_a_field(shop):
    for thread, count in (("a", 5), ("b", 900), ("c", 40)):
        shop.start(thread, count=count)
    rows = shop("threads", "count>10", "sort:-count", "--json").json
    assert [(row["title"], row["fields"]["count"]) for row in rows] == [("pack", 900), ("pack", 40)]
    assert "`count>`" in shop("threads", "count>").refused()


def test_a_project_names_the_columns_of_a_graph(shop):
    shop.start("a", count=5)
    with open("pyproject.toml", "a") as settings:
        settings.write('columns.orders = ["count"]\n')
    header, row = shop("threads").out.splitlines()
    assert header.split() == ["THREAD", "GRAPH", "STATUS", "AGE", "ACTION", "COUNT", "DETAILS"]
    assert row.split()[4:7] == ["pack", "5", "fragile"]


def test_a_uuid_is_named_by_its_start_unless_another_shares_it(shop):
    first, second = (f"d548052b-61b9-5afe-9c1e-00000000000{last}" for last in "12")
    shop.start(first)
    assert shop.show("d548052b")["thread_id"] == first
    assert shop("resume", "d548052b").code == 3
    assert shop("log", "d548052b", "--json").json[0]["thread_id"] == first
    shop.start(second)
    assert "more of the id" in shop("resume", "d548052b").refused()


def test_a_step_number_names_a_checkpoint(shop):
    first = shop.start("a")
    shop.finish("a")
    step = str(first["step"])
    assert shop.show("a", "--step", step)["checkpoint_id"] == first["checkpoint_id"]
    by_id = shop("diff", "a", first["checkpoint_id"]).out
    assert shop("diff", "a", "--step", step).out == by_id
    assert "no step 99" in shop("show", "a", "--step", "99").refused()
    assert shop("replay", "a", "--step", step, "--yes", "--json").json["next"] == ["ship"]


def test_history_gives_each_steps_time_and_marks_the_one_that_failed(shop):
    shop.start("a")
    shop("resume", "a")
    Path("strike").touch()
    shop("resume", "a")
    failed, earlier, *_ = shop("history", "a", "--json").json
    assert "on strike" in failed["error"] and earlier["error"] is None
    assert earlier["seconds"] >= 0 and earlier["input_tokens"] == earlier["output_tokens"] == 0
    assert "✗ ship raised RuntimeError" in shop("history", "a").out


def test_show_opens_with_the_number_of_actions_and_a_line_for_each(shop):
    shop.start("a", "tools")
    _, *opening = shop("show", "a").out.splitlines()[:4]
    assert opening == ["Approving runs 2 tool calls", "→ refund  amount 9", "→ mail  to a"]
    assert [each["name"] for each in shop.show("a")["proposal"]["actions"]] == ["refund", "mail"]


def test_show_folds_the_empty_channels_into_one_line(shop):
    shop.start("a")
    assert "\nempty: count, extra\n" in shop("show", "a").out


LETTER = """
from dataclasses import dataclass
from pausepoint.engine import START, StateGraph

@dataclass
class Letter:
    to: str = ""
    greeting: str = "Dear friend"

builder = StateGraph(Letter).add_node("send", lambda state: None).add_edge(START, "send")
letter = builder.compile(interrupt_before=["send"])
"""


def test_show_gives_a_default_that_is_text_if_a_graph_is_named(cli):
    Path("letter.py").write_text(LETTER)
    named = ("--db", "runs.db", "--graph", "letter.py:letter")
    assert cli(*named, "run", "--thread", "a", "--input", '{"to": "jo"}').code == 3
    assert "'Dear friend' (default)" in cli(*named, "show", "a").out
    assert "once the graph is loaded" in cli("--db", "runs.db", "show", "a").out


def test_the_command_to_carry_on_names_the_same_store(shop):
    shop.start("a")
    assert "--store none" in shop("--store", "none", "show", "a").out.splitlines()[-1]


def test_a_store_that_is_none_of_ours_is_refused_before_anything_runs(shop):
    shop.start("a")
    Path("memory.py").write_text("store = {}")
    assert "not a Pausepoint store" in shop("--store", "memory.py:store", "resume", "a").refused()
    assert shop("show", "a", "--json").json["status"] == "paused"
