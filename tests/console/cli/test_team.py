import csv
import io
import json
import re
import signal
import time
from pathlib import Path

import pytest

from tests.console.project.home import write

RULES = """
[[rule]]
name = "small"
when = "graph:orders node:pack count<=5"
then = "allow"

[[rule]]
name = "large"
when = "graph:orders count>100"
then = "ask"
approvals = 2

[[rule]]
name = "no glass"
when = "graph:orders note=glass"
then = "deny"
reason = "It breaks."
"""


@pytest.fixture
def served(shop):
    """A worker has served the graphs, and none is alive now."""
    assert shop("worker", "--once").code == 0
    return shop


@pytest.fixture
def ruled(shop):
    write("rules.toml", RULES)
    assert shop("rules", "set", "rules.toml").out == "3 rules in force.\n"
    return shop


def without_code(shop):
    write("pyproject.toml", '[tool.pausepoint]\ndb = "runs.db"\n')
    return shop


def test_a_decision_is_queued_without_the_code_and_run_by_a_worker(served):
    served.start("a")
    project = Path("pyproject.toml").read_text()
    queued = without_code(served)("resume", "a", "--json", "--note", "fine")
    assert (queued.code, queued.json["status"]) == (0, "queued")
    assert [each["kind"] for each in queued.json["warnings"]] == ["no worker"]
    assert re.search(r"worker --db \S*runs.db --graph TARGET$", queued.json["warnings"][0]["text"])
    assert "withdraw" in served("resume", "a").refused(4)
    write("pyproject.toml", project)
    assert served("worker", "--once").code == 0
    assert served.show("a")["values"]["ran"] == ["pick", "pack"]
    (entry,) = served("log", "a", "--json").json
    assert (entry["reviewer"], entry["note"], entry["outcome"]) == ("sam", "fine", "paused")


@pytest.mark.parametrize(
    ("graph", "command", "said"),
    [
        ("orders", "resume", "will run 1 node"),
        ("orders", "reject --note no", "will end the run, and drop 1 node"),
        ("orders", "edit --set note=x", "will make a change, and not run 1 node"),
        ("orders", "edit --as-node pack", "will skip ahead from 1 node"),
        ("tools", "reject --note no", "will take the decision to 2 tool calls"),
    ],
)
def test_a_queued_thread_says_what_the_worker_will_do(served, graph, command, said):
    served.start("a", graph)
    assert without_code(served)(*command.split(), "a").code == 0
    assert f"A worker {said}" in served("show", "a").out


def test_a_queued_decision_is_withdrawn_by_the_command_that_was_suggested(served):
    served.start("a")
    words = served("resume", "a").out.splitlines()[-1].split("pausepoint ")[1].split()
    assert served(*words, "--json").json["status"] == "paused"
    assert "no decision on it is queued" in served("withdraw", "a").refused()
    served("worker", "--once")
    assert served.show("a")["values"]["ran"] == ["pick"]


def test_here_and_forget_run_the_node_in_the_reviewers_process(served):
    served.start("a")
    assert served("resume", "a", "--here", "--json").json["next"] == ["ship"]
    assert "Did you mean 'orders'" in served("worker", "--forget", "order").refused()
    assert served("worker", "--forget", "orders").code == 0
    assert served("resume", "a", "--json").json["status"] == "done"


def test_wait_gives_the_exit_code_of_the_workers_run_and_sigterm_stops_the_worker(shop):
    for thread in "abc":
        shop.start(thread)
    worker = shop.spawn("worker", "--json")
    assert "Serving" in json.loads(worker.stdout.readline())["message"]
    assert shop("resume", "a", "--wait").code == 3
    strike = write("strike", "")
    failed = shop("resume", "a", "--wait")
    assert failed.code == 1 and "on strike" in failed.err
    strike.unlink()
    assert shop("resume", "a", "--wait", "--json").json["status"] == "done"
    both = shop("resume", "b", "c", "--wait", "--yes", "--json")
    assert (both.code, [each["status"] for each in both.json]) == (3, ["paused", "paused"])
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0


def test_a_refusal_by_the_worker_is_an_error_for_whoever_waits(served):
    served.start("a")
    worker = served.spawn("worker")
    worker.stdout.readline()
    refused = without_code(served)("edit", "a", "--set", 'count="many"', "--wait")
    assert "count" in refused.refused()
    assert served.show("a")["status"] == "paused"


def test_the_first_of_two_approvals_exits_3_and_the_next_reviewer_sees_it(ruled):
    ruled.start("a", count=500)
    assert ruled("resume", "a").code == 3
    shown = ruled("show", "a").out
    assert "1 of 2 approvals" in shown and "Approved by sam" in shown
    assert ruled("threads", "--json").json[0]["approvals"] == 1
    assert ruled("resume", "a").code == 2
    assert ruled("resume", "a", "--reviewer", "kim", "--json").json["next"] == ["ship"]
    assert "kim approved 'pack' (2 of 2)" in ruled("log").out


def test_the_next_reviewer_agrees_with_an_answer_by_the_command_that_was_suggested(shop):
    write("rules.toml", '[[rule]]\nname = "two"\nwhen = "graph:tools"\nthen = "ask"\napprovals = 2')
    shop("rules", "set", "rules.toml")
    shop.start("a", "tools")
    assert shop("resume", "a", "--decide", "reject=Fraud", "--decide", "approve").code == 3
    assert shop("show", "a").out.rstrip().endswith("--agree")
    assert "--agree" in shop("resume", "a", "--reviewer", "kim").refused(2)
    agreed = shop("resume", "a", "--agree", "--reviewer", "kim", "--json").json
    assert agreed["values"]["extra"]["decisions"][0] == {"type": "reject", "message": "Fraud"}


def test_a_denied_approval_is_an_error_that_gives_the_rule(ruled):
    ruled.start("a", note="glass", count=50)
    assert "It breaks." in ruled("resume", "a").refused()
    assert "reject a" in ruled("show", "a").out
    assert ruled.show("a")["rules"]["names"] == ["no glass"]


def test_rules_are_shown_as_they_were_written_whichever_editor_saved_them(shop):
    shop.start("a")
    assert "No rules" in shop("rules", "show").err
    Path("rules.toml").write_bytes(("\ufeff" + RULES).replace("\n", "\r\n").encode())
    assert shop("rules", "set", "rules.toml", "--json").json["names"] == [
        "small",
        "large",
        "no glass",
    ]
    assert shop("rules", "show").out == RULES
    assert shop("log", "--json").json[0]["action"] == "rules"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULES.replace("count>100", "count>"), "bad.toml: Rule 2"),
        ("[[rule", "TOML"),
        ("\n", "empty"),
    ],
)
def test_a_bad_rules_file_is_named_and_changes_nothing(ruled, text, message):
    write("bad.toml", text)
    for verb in ("set", "test"):
        assert message in ruled("rules", verb, "bad.toml").refused()
    assert ruled("rules", "show").out == RULES


def test_rules_are_tried_on_waiting_threads_and_past_decisions(shop):
    for thread, count in (("a", 1), ("b", 2), ("c", 3), ("d", 500)):
        shop.start(thread, count=count)
    shop("reject", "a", "--note", "no")
    shop.finish("b")
    write("rules.toml", RULES)
    said = shop("rules", "test", "rules.toml").out
    assert "2 waiting threads\n  1 allowed\n  1 left to people\n" in said
    assert "2 allowed, of which people rejected 1: a" in said
    trials = shop("rules", "test", "rules.toml", "--json").json
    assert {each["thread_id"]: each["approvals"] for each in trials if not each["decision"]} == {
        "c": 1, "d": 2,
    }  # fmt: skip
    assert shop("rules", "show", "--json").json["text"] is None


def test_watch_prints_each_thread_that_comes_to_rest_and_matches(shop):
    shop.start("old")
    watcher = shop.spawn("watch", "graph:orders", "--json")
    assert "Watching" in watcher.stderr.readline()
    shop.start("other", "survey")
    shop.start("new", count=7)
    told = json.loads(watcher.stdout.readline())
    assert (told["thread_id"], told["status"], told["fields"]["count"]) == ("new", "paused", 7)
    shop("reject", "new", "--note", "no")
    assert json.loads(watcher.stdout.readline())["status"] == "rejected"


def test_the_log_is_narrowed_by_time_and_by_reviewer(shop):
    shop.start("a")
    shop("resume", "a")
    shop("resume", "a", "--reviewer", "Kim")

    def reviewers(*words):
        return [each["reviewer"] for each in shop("log", "--json", *words).json]

    yesterday, tomorrow = (
        time.strftime("%F", time.localtime(time.time() + n)) for n in (-9e4, 9e4)
    )
    assert reviewers("--by", "kim") == ["Kim"]
    assert reviewers("--since", "1h", "--until", time.strftime("%F")) == ["Kim", "sam"]
    assert reviewers("--since", tomorrow) == reviewers("--until", yesterday) == []
    assert "2026-03-01" in shop("log", "--since", "March").refused()


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =A1", "\t=A1", "007", "1/2"])
def test_users_text_stays_text_in_a_spreadsheet(shop, text):
    shop.start("a", count=7)
    shop("resume", "a", f"--note={text}")
    (row,) = csv.DictReader(io.StringIO(shop("log", "--csv").out))
    assert (row["note"], row["reviewer"], row["title"]) == (f"'{text}", "sam", "pack")
    assert json.loads(row["fields"])["count"] == 7


def test_an_erased_value_is_shown_as_erased(shop):
    shop.start("a")
    shop("edit", "a", "--set", "note=private")
    shop("delete", "a", "--yes")
    assert shop("log", "a", "--json").json[-1]["after"] == {"note": "<erased>"}
    for form in ("--values", "--csv"):
        said = shop("log", "a", form).out
        assert "erased" in said and "null" not in said and "private" not in said
