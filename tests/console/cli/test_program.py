import os
import re
import shlex
import signal
import socket
from pathlib import Path

import pytest

from pausepoint.console.cli.program import load_command, pausepoint
from tests.console.project.home import write

MANUAL = (Path(__file__).parents[3] / "docs" / "commands.md").read_text(encoding="utf-8")
NAMES = pausepoint.list_commands(None)
COMMANDS = {name: load_command(name) for name in NAMES}
COMMANDS |= {f"rules {name}": each for name, each in COMMANDS.pop("rules").commands.items()}
REPORT_IMPORTS = """
import sys
from pausepoint.console.cli import main
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
open("imported.txt", "w").write(" ".join(sys.modules))
"""
PLAIN = """
from typing import TypedDict
from pausepoint.engine import START, StateGraph

notes = open("notes.txt", "w")

def keep(state):
    notes.write(state["note"])

graph = StateGraph(TypedDict("Plain", {"note": str})).add_node(keep).add_edge(START, "keep")
"""


def section(title):
    return re.search(rf"^#+ {title}.*?(?=^#)", MANUAL + "\n#", re.MULTILINE | re.DOTALL)[0]


def options(text):
    return set(re.findall(r"`(--[a-z-]+)", text))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    shared = section("Options of every command") + section("Options that several commands take")
    taken = {each.opts[0] for each in COMMANDS[name].params if each.opts[0][0] == "-"}
    assert taken <= options(shared + section(f"`pausepoint {name}\\b"))


def test_the_manual_names_no_command_or_option_that_is_gone():
    assert set(re.findall(r"^### `pausepoint ([a-z][a-z -]*[a-z])", MANUAL, re.M)) == set(COMMANDS)
    taken = {each.opts[0] for command in COMMANDS.values() for each in command.params}
    assert options(MANUAL) - taken == set()


def test_the_manuals_first_example_works(cli):
    lines = re.search(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[1].splitlines()
    assert [cli(*shlex.split(line)[1:]).code for line in lines] == [0, 0, 0, 0]
    assert cli("--demo", "show", "article-1", "--key", "published").out.startswith("Plans rise")


def test_help_lists_every_command(cli):
    result = cli("--help")
    assert result.code == 0
    assert all(f"  {name} " in result.out for name in NAMES)
    assert "--graph TARGET" in cli("show", "-h").out


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_that_it_can_parse(cli, name):
    (example,) = re.findall(r"^Example:\n  pausepoint (.*)", cli(*name.split(), "-h").out, re.M)
    assert example.startswith(name)
    words = shlex.split(example.removeprefix(name).partition(" > ")[0])
    COMMANDS[name].make_context(name, words)


def test_options_count_before_and_after_the_command(shop):
    Path("pyproject.toml").unlink()
    graphs = "--graph shop.py:tools run --graph shop.py:orders"
    assert shop(*f"--db a.db {graphs} --name tools --thread a --input {{}}".split()).code == 3
    assert shop("threads", "--db", "a.db", "--json").json[0]["graph"] == "tools"
    assert "--graph" in shop("--db", "a.db", "resume", "a").refused()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "needs a terminal"),
        (["therads"], "therads"),
        (["show"], "THREAD"),
        (["threads", "--limit", "0"], "--limit"),
        (["threads", "--config", "[]"], "JSON object"),
        (["show", "caf\udce9"], "not UTF-8"),
        (["run", "--input", "{}"], "--graph"),
        (["run", "--input", "{}", "--graph", "gone.py:graph"], "no file"),
        (["threads", "--db", "."], "."),
    ],
)
def test_bad_input_is_one_line(cli, home, args, message):
    assert message in cli(*args).refused()
    assert not list(home.rglob("*.db"))


@pytest.mark.parametrize(
    "args",
    [
        ["postgresql://sam:hunter2@localhost/runs"],
        ["show", "a", "redis://:hun@ter2hunter2@localhost"],
        ["threads", "--db", "mysql://sam:hunter2@localhost/runs"],
        ["threads", "--db", "host=127.0.0.1 port={port} password=hunter2"],
    ],
)
def test_an_error_never_repeats_a_password(cli, args):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        assert "hunter2" not in cli(*(each.format(port=port) for each in args)).refused()


def test_what_the_users_code_prints_never_reaches_the_json(shop):
    with open("shop.py", "a") as source:
        source.write("print('importing'); import atexit; atexit.register(print, 'leaving')\n")
    result = shop.process("run", "--name", "noisy", "--input", "{}", "--json")
    assert (result.code, result.json["status"]) == (0, "done")
    said = ["importing", "printed \\x1b[2J", "written", "buffered", "leaving"]
    assert result.err.splitlines() == said


def test_a_run_on_plain_input_imports_no_validator(shop):
    write("plain.py", PLAIN)
    command = 'run --graph plain.py:graph --input {"note":"x"}'
    assert shop.process(command, program=REPORT_IMPORTS).code == 0
    assert "pydantic" not in Path("imported.txt").read_text().split()
    assert Path("notes.txt").read_text() == "x", "A file that a graph left open is flushed at exit."


def test_reading_imports_no_user_code_and_nothing_heavy(shop):
    shop.start("a")
    commands = ("threads", "show a", "history a", "diff a", "log", "graph a", "breakpoints a")
    assert shop.process(*commands, program=REPORT_IMPORTS).code == 0
    heavy = {"shop", "textual", "pydantic", "langchain_core", "langgraph", "asyncio", "jsonschema"}
    assert not heavy & set(Path("imported.txt").read_text().split())


def test_a_closed_pipe_is_quiet_and_stops_no_run(shop):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = ("run", "--name", "noisy", "--thread", "a", "--input", "{}")
    write("shop.py", re.sub(r".*(os|buffer)\.write.*\n", "", Path("shop.py").read_text()))
    assert shop.process(*arguments, stdout=writing, stderr=writing).code == 141
    assert shop.show("a")["status"] == "done"
    assert shop.process("show", "a", stdout=writing) == (141, None, "")
    os.close(writing)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_disk_under_stdout_is_one_line(cli):
    with open("/dev/full", "w") as full:
        result = cli.process("threads", "--json", stdout=full)
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert "No space left" in result.err


@pytest.mark.parametrize(("presses", "status"), [(1, "cancelled"), (2, "crashed")])
def test_ctrl_c_leaves_a_run_that_can_be_resumed(shop, presses, status):
    child = shop.spawn("run", "--name", "slow", "--thread", "a", "--input", "{}")
    assert child.stderr.readline() == "lingering\n"
    assert "is running" in shop("resume", "a").refused(4)
    child.send_signal(signal.SIGINT)
    assert "Ctrl-C again" in child.stderr.readline()
    if presses == 2:
        child.send_signal(signal.SIGINT)
        child.wait(60)
    write("go", "")
    _, err = child.communicate(timeout=60)
    assert (child.returncode, "Traceback" in err) == (130, False)
    assert shop.show("a")["status"] == status
    assert shop("resume", "a").code == 0


def test_a_class_that_a_script_stored_is_found_when_the_script_is_loaded(shop):
    with open("shop.py", "a") as source:
        source.write(
            "if __name__ == '__main__':\n"
            "    from pausepoint.storage import SqliteSaver\n"
            "    with SqliteSaver.from_conn_string('runs.db') as saver:\n"
            "        app = orders.copy({'checkpointer': saver})\n"
            "        app.invoke({}, {'configurable': {'thread_id': 'a'}})\n"
        )
    script = "import runpy; runpy.run_path('shop.py', run_name='__main__')"
    assert shop.process(program=script) == (0, "", "")
    assert shop("edit", "a", "--set", "items[0].price=1").code == 0
    shop.finish("a")
