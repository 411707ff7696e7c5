import asyncio

import pytest

from pausepoint.console.review.requests import AskAgain, Reject
from tests import servers
from tests.console.office import Office, decide
from tests.console.tui.person import console


async def test_of_two_consoles_on_one_run_the_second_is_shown_the_edit_before_it_may_approve(
    office,
):
    office.article()
    async with console(office.backend("sam")) as sam, console(office.backend("kim")) as kim:
        await sam.press("e", "X", "ctrl+s", "enter")
        await kim.sees("Changed while you were reading", "sam edited 'draft'", "+ XAll about")
        await kim.press("a")
        await kim.sees("nothing was approved")
        assert office.ran == []
        await kim.press("a")
        await sam.sees("This run is done.")
    assert office.log() == [("sam", "edit"), ("kim", "approve")]


async def test_two_consoles_that_approve_at_once_run_the_action_once(office):
    office.article()
    async with console(office.backend("sam")) as sam, console(office.backend("kim")) as kim:
        await asyncio.gather(sam.press("a"), kim.press("a"))
        await kim.sees("This run is done.")
    assert office.ran == ["review", "publish"]


async def test_a_change_that_has_not_reached_the_screen_yet_refuses_the_decision(office):
    office.article()
    async with console(office.backend()) as person:
        office.edit(draft="unseen")
        await person.press("a")
        await person.sees("Changed while you were reading", "+ unseen")
    assert office.ran == []


async def test_a_thread_that_arrives_between_two_reads_does_not_move_the_selection(office):
    office.article("old")
    office.article("recent")
    backend = office.backend()
    count = backend.count_threads

    def count_just_too_soon(query):
        counted = count(query)
        if office.saver.get_thread("new") is None:
            office.article("new")
        return counted

    async with console(backend) as person:
        await person.press("G")
        assert person.selected == "old"
        backend.count_threads = count_just_too_soon
        await person.main.inbox.reload()
        await person.sees("3 paused")
        assert person.selected == "old"


async def test_typed_text_survives_a_conflict(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("e")
        await person.retype("My long rewrite")
        office.edit(draft="Their version")
        await person.press("ctrl+s")
        await person.sees("sam edited 'draft'", "+ Their version", "My long rewrite")
        await person.press("ctrl+s")
        await person.sees("− Their version", "+ My long rewrite")
        await person.press("enter")
    assert office.values()["draft"] == "My long rewrite"


async def test_changes_by_others_never_move_the_selection(office):
    for number in range(120):
        office.article(f"article-{number}")
    async with console(office.backend()) as person:
        await person.press("j")
        office.article("newcomer")
        await person.sees("121 paused")
        assert person.selected == "article-118"
        decide(office.backend("sam"), "article-118", Reject(), "Mine")
        await person.sees("Rejected by sam", "⊘ rejected")
        await person.press("j")
        assert person.selected == "article-117"
        await person.press("G")
        await person.until(lambda: person.selected == "article-118")


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_console_on_a_server_says_when_it_is_disconnected_and_recovers(kind, tmp_path):
    office = Office(servers.location(kind, tmp_path))
    server = servers.server(kind)
    try:
        async with console(office.backend()) as person:
            office.article()
            await person.sees("Approving runs 1 node ▶ review")
            await person.press("e", "X", "ctrl+s", "enter")
            server.stop()
            await person.sees("Disconnected")
            assert servers.PASSWORD not in person.screen
            server.start()
            await person.until(lambda: "Disconnected" not in person.screen)
            await person.press("a")
            await person.sees("This run is done.")
        assert office.values()["published"].startswith("XAll about")
    finally:
        office.close()


async def test_an_open_form_does_not_answer_a_question_that_changed_behind_it(office):
    office.ask("Pay 100?")
    async with console(office.backend()) as person:
        await person.press("a", "y")
        office.edit("ask-1", question="Pay 5000?")
        decide(office.backend("sam"), "ask-1", AskAgain())
        await person.press("enter")
        await person.sees("It asks a different question")
        await person.press("enter")
        await person.sees("The question has changed")
    assert office.status("ask-1") == "paused"
