import os
import re
import sys
from pathlib import Path

import pytest

from tests.console.project.home import write


def use_editor(code):
    write("editor.py", f"import sys, pathlib\nfile = pathlib.Path(sys.argv[1])\n{code}")
    os.environ["EDITOR"] = f"{sys.executable} editor.py"


def test_what_was_edited_is_what_runs_and_is_on_record(shop):
    shop.start("a")
    edited = shop("edit", "a", "--set", "note=very fragile", "--note", "glass", "--reviewer", "kim")
    assert "{+very +}fragile" in edited.out
    assert shop.show("a")["values"]["ran"] == ["pick"]
    shop.finish("a")
    assert shop.show("a")["values"]["extra"] == "very fragile"
    entry = shop("log", "a", "--json").json[-1]
    assert (entry["reviewer"], entry["action"], entry["note"]) == ("kim", "edit", "glass")
    assert (entry["before"], entry["after"]) == ({"note": "fragile"}, {"note": "very fragile"})


@pytest.mark.parametrize(
    ("assignment", "key", "expected"),
    [
        ("note=42", "note", "42"),
        ('note={"a"=1}', "note", '{"a"=1}'),
        ("note=", "note", ""),
        ("note=@@sam", "note", "@sam"),
        ("count=42", "count", 42),
        ('ran=["only"]', "ran", ["only"]),
        ("ran[0]=first", "ran", ["first"]),
        ("items[-1].price=3", "items", [{"name": "lamp", "price": 3.0}]),
        ("items.0.name=7", "items", [{"name": "7", "price": 12.5}]),
        ('extra["a.b"]=2', "extra", {"a.b": 2}),
    ],
)
def test_text_is_taken_as_typed_and_all_else_as_json(shop, assignment, key, expected):
    shop.start("a", extra={"a.b": 1})
    assert shop("edit", "a", "--set", assignment).code == 0
    assert shop.show("a")["values"][key] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set ntoe=x", "Did you mean 'note'"),
        ("--set note", "should be like"),
        ("--set count=many", "The value of count is not valid JSON"),
        ('--set count="many"', "count"),
        ("--set items[4].name=x", "items[4]"),
        ("--set items[-4].name=x", "no item -4"),
        ("--set note=a --set note=b", "set twice"),
        ("--set note=@gone.txt", "Cannot read gone.txt"),
        ("--set note=@-", "stdin is empty"),
        ("--as-node packk", "Did you mean 'pack'"),
        ("--output {}", "needs --as-node"),
        ("--subgraph pack --set note=x", "no subgraph 'pack'"),
        ("", "Say what to change"),
    ],
)
def test_a_bad_edit_names_its_cause_and_changes_nothing(shop, arguments, message):
    before = shop.start("a")
    assert message in shop("edit", "a", *arguments.split()).refused()
    assert shop.show("a") == before


@pytest.mark.parametrize("note", ["one\ntwo", "one\ntwo\n", "one\r\ntwo"])
def test_a_value_saved_again_by_any_editor_is_no_edit(shop, note):
    before = shop.start("a", note=note)
    text = shop("show", "a", "--key", "note").out
    Path("note.txt").write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    assert shop("edit", "a", "--set", "note=@note.txt", "--json").json["saved"] is False
    assert shop.show("a") == before


def test_a_dry_run_shows_the_skip_and_stores_nothing(shop):
    before = shop.start("a")
    plan = shop("edit", "a", "--as-node", "pack", "--dry-run", "--json").json
    assert (plan["skipped"], plan["next"], plan["saved"]) == (["pack"], ["ship"], False)
    assert shop.show("a") == before


def test_a_skipped_node_never_runs_and_its_output_is_reduced(shop):
    shop.start("a")
    assert shop("edit", "a", "--as-node", "pack", "--output", '{"ran": ["by hand"]}').code == 0
    shop.finish("a")
    assert shop.show("a")["values"]["ran"] == ["pick", "by hand", "ship"]


def test_an_edit_reaches_inside_a_paused_subgraph(shop):
    shop.start("a", "nested")
    assert "State of inner" in shop("show", "a").out
    assert shop("edit", "a", "--subgraph", "inner", "--set", "note=inside").code == 0
    assert shop.show("a", "--subgraph", "inner")["values"]["note"] == "inside"
    shop.finish("a")
    assert shop.show("a")["values"]["extra"] == "inside"


def test_an_edit_of_an_earlier_checkpoint_makes_a_branch(shop):
    earlier = shop.start("a")["checkpoint_id"]
    shop.finish("a")
    assert "Branches" in shop("edit", "a", "--checkpoint", earlier, "--set", "note=again").out
    rows = shop("history", "a", "--json").json
    assert [row["parent_id"] for row in rows].count(earlier) == 2
    assert shop.show("a")["next"] == ["pack"]


def test_a_fork_runs_on_without_its_source(shop):
    source = shop.start("a")
    assert shop("fork", "a", "--checkpoint", source["checkpoint_id"], "--to", "b").code == 0
    assert "taken" in shop("fork", "a", "--to", "b").refused()
    shop.finish("b")
    assert shop.show("a")["values"]["ran"] == ["pick"]
    assert shop.show("b")["values"]["ran"] == ["pick", "pack", "ship"]


def test_the_editor_saves_after_the_diff_was_agreed_to(shop):
    shop.start("a")
    use_editor("file.write_text(file.read_text() + ' glass\\n')")
    result = shop("edit", "a", "--editor", "note", person=lambda: "y")
    assert "fragile{+ glass+}" in result.err
    assert shop.show("a")["values"]["note"] == "fragile glass"


@pytest.mark.parametrize("ending", ["", "; sys.exit(1)"])
def test_typed_text_survives_a_bad_value_and_a_failed_editor(shop, ending):
    shop.start("a")
    use_editor("file.write_text('[an hour of work')" + ending)
    message = shop("edit", "a", "--editor", "items").refused()
    kept = Path(re.search(r"kept in (\S+)\.$", message)[1])
    assert kept.read_text() == "[an hour of work"
    kept.unlink()


def test_a_sound_thread_is_not_repaired(shop):
    shop.start("a")
    assert "needs no repair" in shop("repair", "a", "--yes").refused()


def test_undo_takes_back_the_last_edit_as_a_new_one(shop):
    shop.start("a")
    assert "edit" in shop("undo", "a").refused()
    shop("edit", "a", "--set", "note=glass")
    assert shop("undo", "a", "--json").json["changes"][0]["after"] == "fragile"
    assert shop.show("a")["values"]["note"] == "fragile"
    assert [each["action"] for each in shop("log", "a", "--json").json] == ["edit", "edit"]


def test_the_editor_is_given_a_suffix_that_fits_the_text(shop):
    shop.start("a", note="# Plan\n")
    use_editor("file.write_text(file.suffix)")
    shop("edit", "a", "--editor", "note")
    assert shop.show("a")["values"]["note"] == ".md"
