"""A person at the console, and the commands, on a real server."""

import asyncio
import io
import json
from contextlib import redirect_stdout

import pytest

from pausepoint.console.cli import main
from tests.console.backends.server.reviewing import REQUEST, log, start
from tests.console.tui import person as people


@pytest.fixture
def at_the_console(backend, monkeypatch):
    monkeypatch.setattr(people, "PATIENCE", 60)

    def sit(view, work):
        async def session():
            async with people.console(backend, (120, 36)) as person:
                await person.until(lambda: not person.main.status.poll.indexing)
                await person.select(view.thread_id)
                await work(person)
                await person.until(lambda: backend.get_row(view.thread_id).status == "done")

        asyncio.run(session())

    return sit


def test_an_agents_call_is_read_and_approved(server, backend, at_the_console):
    view = start(backend, "support", REQUEST)

    async def work(person):
        await person.sees("refund", "A-17", "Refund order A-17")
        await person.press("?")
        await person.sees("no channel versions")
        await person.press("escape", "a")

    at_the_console(view, work)
    assert (server.effects(view.thread_id), log(backend, view)) == (["refund 120"], ["answer"])


def test_a_deep_agents_file_is_approved_and_then_shown(backend, at_the_console):
    view = start(backend, "deep", REQUEST)

    async def work(person):
        await person.sees("write_file", "/notes.md")
        await person.press("a")

    at_the_console(view, work)
    assert backend.get_thread(view.thread_id).head.values["files"].keys() == {"/notes.md"}


def test_the_commands_start_edit_and_approve_a_run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with redirect_stdout(io.StringIO()) as out:
            main(["--db", server.url, "--reviewer", "kim", *arguments, "--json"])
        return json.loads(out.getvalue())

    thread_id = command("run", "--name", "editorial", "--input", '{"topic": "tides"}')["thread_id"]
    command("edit", thread_id, "--set", "draft=Twice a day.")
    assert command("resume", thread_id)["values"]["published"] == "Twice a day."
    assert [each["action"] for each in command("log", thread_id)] == ["approve", "edit"]
