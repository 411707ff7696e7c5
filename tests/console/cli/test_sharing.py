import subprocess
import sys
from pathlib import Path

from tests.console.project.home import write


def test_an_exported_thread_is_browsed_and_resumed_in_another_database(shop):
    shop.start("a")
    shop("edit", "a", "--set", "note=glass")
    assert shop("export", "a", "a.thread", "--json").json == {"thread_id": "a", "file": "a.thread"}
    Path("pyproject.toml").rename("aside.toml")
    elsewhere = ("--db", "copy.db")
    assert shop(*elsewhere, "import", "a.thread", "--read-only").refused()
    imported = shop(*elsewhere, "import", "a.thread", "--json").json
    Path("aside.toml").rename("pyproject.toml")
    assert imported["values"] == shop.show("a")["values"]
    assert [each["action"] for each in shop(*elsewhere, "log", "--json").json] == ["import", "edit"]
    assert shop(*elsewhere, "resume", "a").code == 3
    assert shop.show("a")["next"] == ["pack"]


def test_an_import_replaces_no_thread_and_a_damaged_one_stores_nothing(shop):
    shop.start("a")
    shop("export", "a", "a.thread")
    assert "'a'" in shop("import", "a.thread").refused(4)
    Path("cut.thread").write_bytes(Path("a.thread").read_bytes()[:-20])
    assert "cut.thread" in shop("import", "cut.thread", "--to", "b").refused()
    assert "no file" in shop("import", "gone.thread", "--db", "new.db").refused()
    assert not Path("new.db").exists()
    assert shop("import", "a.thread", "--to", "b").code == 0
    assert len(shop("threads", "--json").json) == 2


def test_the_test_of_a_failed_step_fails_until_the_node_is_fixed(shop):
    shop.start("a")
    shop("resume", "a")
    strike = write("strike", "")
    shop("resume", "a")
    write("test_ship.py", shop("make-test", "a").out)
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "test_ship.py"]
    assert "on strike" in subprocess.run(command, capture_output=True, text=True).stdout
    strike.unlink()
    assert "1 passed" in subprocess.run(command, capture_output=True, text=True).stdout
