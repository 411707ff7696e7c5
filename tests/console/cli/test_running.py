import json
from pathlib import Path

import pytest

from tests.console.project.home import write


def test_approving_one_gate_stops_at_the_next(shop):
    started = shop("run", "--name", "orders", "--thread", "a", "--input", "{}")
    assert started.code == 3
    assert "paused before pack" in started.out
    assert shop("resume", "a").code == 3
    ended = shop("resume", "a", "--json")
    assert (ended.code, ended.json["status"]) == (0, "done")
    assert ended.json["values"]["ran"] == ["pick", "pack", "ship"]
    assert "is done" in shop("resume", "a").refused()


def test_the_command_that_a_pause_suggests_works_once(shop):
    shop.start("a")
    words = shop("show", "a").out.splitlines()[-1].split("pausepoint ")[1].split()
    assert shop(*words).code == 3
    assert "sam approved" in shop(*words).refused(4)
    assert shop.show("a")["next"] == ["ship"]


def test_an_empty_expect_is_not_taken_for_no_check(shop):
    shop.start("a")
    assert "--expect is empty" in shop("resume", "a", "--expect", "").refused()


def test_input_comes_from_a_file_or_stdin_as_people_save_it(shop):
    Path("in.json").write_bytes('\ufeff{\r\n"note": "né"\r\n}\r\n\r\n'.encode())
    for source in ("@in.json", "-"):
        result = shop("run", "--name=orders", "--input", source, "--json", stdin='{"note": "né"}')
        assert result.json["values"]["note"] == "né"


@pytest.mark.parametrize(
    ("given", "message"),
    [("{'a': 1}", "--input is not valid JSON"), ("@no.json", "Cannot read no.json"), ("", "empty")],
)
def test_bad_input_creates_no_database(shop, given, message):
    assert message in shop("run", "--name", "orders", "--input", given).refused()
    assert not Path("runs.db").exists()


def test_several_graphs_need_a_name(shop):
    assert "--name" in shop("run", "--input", "{}").refused()
    assert "Did you mean 'orders'" in shop("run", "--input", "{}", "--name", "order").refused()


def test_new_input_on_a_paused_thread_says_that_it_supersedes_the_pause(shop):
    shop.start("a")
    again = shop("run", "--thread", "a", "--input", '{"note": "new"}', "--json")
    assert "supersedes" in again.err
    assert again.json["values"]["ran"] == ["pick", "pick"]


def test_breakpoints_of_a_run_are_remembered_and_can_be_changed(shop):
    shop("run", "--name=orders", "--thread=a", "--input={}", "--before=pick", "--after=pack")
    found = shop("breakpoints", "a", "--json").json
    assert (set(found["before"]), found["after"]) == ({"pick", "pack", "ship"}, ["pack"])
    assert "no breakpoint at 'pcak'" in shop("breakpoints", "a", "--clear", "pcak").refused()
    assert "Did you mean 'pack'" in shop("breakpoints", "a", "--after", "packk").refused()
    assert shop("breakpoints", "a", "--clear", "pack").code == 0
    assert shop("resume", "a", "--json").json["next"] == ["ship"]


def test_a_change_of_breakpoints_takes_a_note(shop):
    shop.start("a")
    shop("breakpoints", "a", "--clear", "ship", "--note", "a trusted customer")
    assert shop("log", "a", "--json").json[0]["note"] == "a trusted customer"


def test_the_command_to_carry_on_names_a_secret_without_its_value(shop):
    said = shop("run", "--name=secret", "--input={}", "--config", '{"api_key": "sk-xyz"}').out
    assert """--config '{"api_key": ...}'""" in said
    assert "sk-xyz" not in said


def test_a_step_runs_one_node_where_there_is_no_breakpoint(shop):
    shop.start("a")
    shop("breakpoints", "a", "--clear", "*")
    stepped = shop("step", "a", "--json")
    assert (stepped.code, stepped.json["values"]["ran"]) == (3, ["pick", "pack"])


def test_a_failed_run_exits_1_and_is_retried(shop):
    shop.start("a")
    shop("resume", "a")
    strike = write("strike", "")
    failed = shop("resume", "a")
    assert failed.code == 1
    assert "RuntimeError: the depot is \\x1b[31mon strike" in failed.err
    assert "in ship" in failed.out
    assert shop.show("a")["error"]["node"] == "ship"
    strike.unlink()
    assert shop("resume", "a").code == 0


def test_parallel_questions_are_answered_one_by_one(shop):
    asked = {each["value"]: each["id"] for each in shop.start("a", "survey")["interrupts"]}
    size = asked["How many?"][:8]
    assert "needs an answer" in shop("resume", "a").refused()
    assert "--interrupt" in shop("resume", "a", "--value", "2").refused()
    assert "minimum" in shop("resume", "a", "--interrupt", size, "--value", "0").refused()
    assert shop("resume", "a", "--interrupt", size, "--value", "2").code == 3
    assert "quotes" in shop("resume", "a", "--value", "red").refused()
    values = shop("resume", "a", "--value", "null", "--json").json["values"]
    assert (values["count"], values["extra"]) == (2, None)


def test_an_answer_at_a_breakpoint_runs_nothing(shop):
    before = shop.start("a")
    assert "no open question" in shop("resume", "a", "--value", '"reject"').refused()
    assert "`reject` runs none" in shop("resume", "a", "--decide", "reject").refused()
    assert shop.show("a") == before


def test_each_tool_call_gets_its_own_decision(shop):
    (asked,) = shop.start("a", "tools")["interrupts"]
    assert [action["name"] for action in asked["actions"]] == ["refund", "mail"]
    assert "2 tool calls" in shop("resume", "a", "--decide", "approve").refused()
    assert "'mail'" in shop("resume", "a", "--decide=approve", "--decide=edit={}").refused()
    assert "should be approve" in shop("resume", "a", "--decide", "ok").refused()
    done = shop("resume", "a", "--decide", 'edit={"amount": 4}', "--decide=Reject=no", "--json")
    assert done.json["values"]["extra"]["decisions"] == [
        {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 4}}},
        {"type": "reject", "message": "no"},
    ]


def test_decisions_go_to_the_calls_of_parallel_questions_in_the_order_shown(cli):
    shown = [each["actions"][0]["name"] for each in cli.show("refund-23", "--demo")["interrupts"]]
    decisions = ["--decide=approve", "--decide=reject"]
    assert cli("--demo", "resume", "refund-23", *decisions).code == 0
    (entry,) = cli("--demo", "log", "refund-23", "--json").json
    given = {
        entry["before"][question][0]["action_request"]["action"]: answer[0]["type"]
        for question, answer in entry["after"].items()
    }
    assert given == dict(zip(shown, ("accept", "ignore"), strict=True))


def test_rejecting_ends_the_run_or_gives_the_questions_own_answer(shop):
    shop.start("a")
    shop.start("b", "tools")
    assert "--note" in shop("reject", "a").refused()
    ended = shop("reject", "a", "--note", "wrong address", "--json")
    assert (ended.code, ended.json["status"]) == (0, "rejected")
    assert ended.json["values"]["ran"] == ["pick"]
    answered = shop("reject", "b", "--note", "too much", "--json").json
    assert answered["values"]["extra"]["decisions"][0] == {"type": "reject", "message": "too much"}


def test_rejecting_one_question_asks_before_ending_the_others(shop):
    first = shop.start("a", "survey")["interrupts"][0]["id"]
    assert "whole run" in shop("reject", "a", "--interrupt", first, "--note", "no").refused()
    assert shop.show("a")["status"] == "paused"


def test_a_secret_must_be_given_again(shop):
    config = json.dumps({"api_key": "abc"})
    shop("run", "--name=secret", "--thread=a", "--input={}", "--config", config)
    assert "api_key" in shop("resume", "a").refused()
    assert shop("--config", config, "resume", "a", "--json").json["values"]["extra"] == "cba"


def test_a_replay_asks_first_and_keeps_the_old_branch(shop):
    paused = shop.start("a")["checkpoint_id"]
    shop.finish("a")
    assert "Run pack again" in shop("replay", "a", "--checkpoint", paused).refused()
    assert shop("replay", "a", "--checkpoint", paused, "--yes").code == 3
    assert " replay " in shop("history", "a").out  # The History tab's word for it.
    rows = shop("history", "a", "--json").json
    assert [row["current"] for row in rows if row["nodes"] == ["pack"]] == [True, False]


def test_verbose_tells_of_nodes_on_stderr(shop):
    shop.start("a")
    result = shop("resume", "a", "--verbose", "--json")
    assert result.json["status"] == "paused"
    assert [line[0] for line in result.err.splitlines()] == ["▶", "·", "✓"]
    assert "taping the box" in result.err


def test_a_bulk_decision_is_previewed_and_needs_a_yes(shop):
    shop.start("a")
    shop.start("b")
    for result in (shop("resume", "a", "b"), shop("resume", "a", "b", person=lambda: "")):
        assert result.code == 2
        assert result.err.count("paused before pack") == 2
    assert shop("log", "--json").json == []


def test_a_bulk_preview_shows_every_call_that_would_be_approved(shop):
    shop.start("a", "tools")
    preview = shop("resume", "--where", "graph:tools").err
    assert "→ refund  amount 9" in preview
    assert "→ mail  to a" in preview
    assert "→ send_email" in shop("--demo", "resume", "--where", "refund-42").err


def test_a_bulk_decision_refuses_only_the_thread_that_changed_after_the_preview(shop):
    shop.start("a")
    shop.start("b")

    def person():
        shop("edit", "a", "--set", "note=changed", "--reviewer", "kim")
        return "y"

    result = shop("resume", "--where", "graph:orders", "--json", person=person)
    by_id = {each["thread_id"]: each for each in result.json}
    assert (result.code, by_id["a"]["exit_code"], by_id["b"]["exit_code"]) == (4, 4, 3)
    assert "kim edited 'note'" in by_id["a"]["error"]
    assert (shop.show("a")["next"], shop.show("b")["next"]) == (["pack"], ["ship"])


def test_a_filter_rejects_only_paused_threads_that_match(shop):
    for thread in ("old-1", "old-2", "new-1"):
        shop.start(thread)
    shop.finish("old-2")
    assert shop("reject", "--where", "old", "--note", "stale", "--yes").code == 0
    statuses = {row["thread_id"]: row["status"] for row in shop("threads", "--json").json}
    assert statuses == {"old-1": "rejected", "old-2": "done", "new-1": "paused"}


@pytest.mark.parametrize(
    "command",
    [
        "run --name=orders --input={}",
        "resume a",
        "reject a --note=no",
        "step a",
        "edit a --set=note=x",
        "fork a",
        "breakpoints a --clear=*",
        "delete a --yes",
        "prune --yes",
    ],
)
def test_read_only_refuses_every_change(shop, command):
    before = shop.start("a")
    assert "--read-only" in shop("--read-only", *command.split()).refused()
    assert shop.show("a") == before


def test_a_bulk_preview_gives_each_runs_short_fields(shop):
    shop.start("a", count=1800)
    shop.start("b", count=640)
    preview = shop("resume", "--where", "count>1000").err
    assert "count 1800" in preview and "640" not in preview


def test_one_answer_goes_to_many_runs(shop):
    write("price", "100")
    for thread in "ab":
        shop.start(thread, "priced")
    assert shop("resume", "--where", "graph:priced", "--value", '"yes"', "--yes").code == 0
    assert [shop.show(thread)["values"]["extra"] for thread in "ab"] == ["yes for 100"] * 2


def test_a_question_that_changed_waits_again_and_shows_the_difference(shop):
    write("price", "100")
    shop.start("a", "priced")
    write("price", "5000")
    again = shop("resume", "a", "--value", '"yes"')
    assert again.code == 3 and "question changed" in again.out
    assert shop.show("a")["interrupts"][0]["changes"] == [
        {"path": "question.price", "before": 100, "after": 5000}
    ]
    write("price", "5001")
    accepted = shop("resume", "a", "--value", '"yes"', "--accept-changes", "--json")
    assert accepted.json["values"]["extra"] == "yes for 5001"


def test_after_an_edit_the_question_is_asked_afresh(shop):
    write("price", "100")
    shop.start("a", "priced")
    shop("edit", "a", "--set", "note=glass")
    assert "--ask-again" in shop("show", "a").out
    (asked,) = shop("resume", "a", "--ask-again", "--json").json["interrupts"]
    assert (asked["value"]["note"], asked["asked_before_edit"]) == ("glass", False)


def test_a_thread_runs_on_a_graph_of_another_name_only_when_told_so(shop):
    shop.start("a")
    write("live.py", "from shop import orders\ngraph = orders.builder.compile(name='live')\n")
    assert "--as-graph live" in shop("resume", "a", "--graph", "live.py:graph").refused()
    assert shop("resume", "a", "--graph", "live.py:graph", "--as-graph", "live").code == 0
    assert shop("log", "a", "--json").json[0]["details"]["as_graph"] == "live"
    assert "approved 'pack' as graph 'live'" in shop("log").out


def test_a_breakpoint_is_set_inside_a_subgraph(shop):
    shop("run", "--name=nested", "--thread=a", "--input={}", "--before=inner/pack")
    assert shop.show("a")["pause"] == {"reason": "before", "nodes": ["pack"], "subgraph": ["inner"]}
    assert "inner/pack" in shop("breakpoints", "a", "--json").json["before"]


@pytest.mark.parametrize("given", ['{"__interrupt__": 5}', "5", "null", '{"__start__": 1}'])
def test_input_that_is_no_state_is_refused_without_a_traceback(shop, given):
    shop("run", "--name", "orders", "--input", given).refused()
    assert shop("threads", "--json").json == []
