import json
import os
from pathlib import Path

import pytest

from pausepoint.console.project import SettingsError, files
from pausepoint.console.project.settings import Settings
from tests.console.project.home import write

TOML = '[tool.pausepoint]\ndb = "toml.db"\ngraph = ["toml.py:a", "toml.py:b"]\n'
MANIFEST = json.dumps({"graphs": {"x": "./x.py:g", "y": {"path": "pkg.y:g"}}, "env": "./.env"})


def targets(settings):
    return [str(target) for target in settings.sources.targets]


def test_the_first_place_that_names_graphs_wins_and_none_is_merged():
    write("langgraph.json", MANIFEST)
    assert targets(Settings()) == ["./x.py:g", "pkg.y:g"]
    write("pyproject.toml", TOML)
    assert targets(Settings()) == ["toml.py:a", "toml.py:b"]
    os.environ["PAUSEPOINT_GRAPH"] = "env.py:a, env.py:b,"
    assert targets(Settings()) == ["env.py:a", "env.py:b"]
    assert targets(Settings(graphs=["flag.py:a"])) == ["flag.py:a"]


def test_the_database_is_chosen_apart_from_the_graphs():
    write("pyproject.toml", TOML)
    assert Settings(graphs=["flag.py:a"]).db == str(Path.cwd() / "toml.db")
    os.environ["PAUSEPOINT_DB"] = "env.db"
    assert Settings().db == "env.db"
    flagged = Settings("flag.db")
    assert (flagged.db, targets(flagged)) == ("flag.db", ["toml.py:a", "toml.py:b"])


def test_paths_in_a_file_are_relative_to_it_from_any_subfolder():
    root = write("pyproject.toml", TOML).resolve().parent
    os.chdir(write("a/b/note.txt", "").parent)
    settings = Settings()
    assert settings.db == str(root / "toml.db")
    assert settings.sources.targets[0].file == root / "toml.py"


def test_a_file_outside_the_repository_names_no_code(home):
    write(home / "pyproject.toml", TOML)
    assert targets(Settings()) == []


def test_a_file_in_a_shared_folder_names_no_code(home):
    write(home / "shared/pyproject.toml", TOML).parent.chmod(0o1777)
    os.chdir(write(home / "shared/mine/note.txt", "").parent)
    assert targets(Settings()) == []


def test_options_get_past_a_broken_file():
    write("pyproject.toml", "[tool")
    settings = Settings("a.db", ["a.py:g"])
    assert (settings.db, targets(settings)) == ("a.db", ["a.py:g"])


def test_an_empty_db_option_does_not_fall_back_to_another_database():
    os.environ["PAUSEPOINT_DB"] = "env.db"
    with pytest.raises(SettingsError, match="--db should be"):
        _ = Settings("").db


def test_files_saved_on_windows_read_as_clean_ones():
    def save(name, text):
        Path(name).write_bytes(("\ufeff\n" + text).replace("\n", "\r\n").encode())

    save("pyproject.toml", '[Tool.Pausepoint]\nDB = "a.db"\n')
    save("langgraph.json", MANIFEST.replace("graphs", "Graphs"))
    save(".env", "FIRST=1\n\n# note\nexport SECOND='two words'\n")
    settings = Settings()
    assert Path(settings.db).name == "a.db"
    assert targets(settings) == ["./x.py:g", "pkg.y:g"]
    assert settings.sources.variables() == {"FIRST": "1", "SECOND": "two words"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pyproject.toml", "[tool.pausepoint\n", "pyproject.toml is not TOML: .*line 1"),
        ("pyproject.toml", '[tool.pausepoint]\ngrpah = "a.py:g"', "Did you mean 'graph'"),
        ("pyproject.toml", "[tool.pausepoint]\ngraph = 3", "should be a target"),
        ("pyproject.toml", '[tool.pausepoint]\ngraph = "a.py"', "file.py:name"),
        ("pyproject.toml", "[tool]\npausepoint = 1", "should be a table"),
        ("langgraph.json", "", "langgraph.json is empty"),
        ("langgraph.json", '{"graphs": {},}', "langgraph.json is not valid JSON.*line 1"),
        ("langgraph.json", '{"graphs": {"a": "a.py:g", "a": "b.py:g"}}', "'a' twice"),
        ("langgraph.json", "{}", 'should have "graphs"'),
        ("langgraph.json", '{"graphs": {"a": 1}}', "The graph 'a'"),
        ("langgraph.json", '{"graphs": {}, "env": [1]}', '"env"'),
    ],
)
def test_a_mistake_in_a_file_is_named(name, text, message):
    write(name, text)
    with pytest.raises(SettingsError, match=message):
        targets(Settings())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_by_name(encoding):
    Path("a.txt").write_bytes("café".encode(encoding))
    with pytest.raises(SettingsError, match=r"a\.txt is not UTF-8"):
        files.read_file(Path("a.txt"))


def test_an_endless_file_is_refused():
    with pytest.raises(SettingsError, match="over the limit of 64 MB"):
        files.read_file(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = " + "[" * 5_000 + "]" * 5_000, "nested too deeply"),
        ("x = " + "9" * 5_000, "cannot be read"),
        ('[tool.pausepoint]\ndb = "a\\u0000.db"', "NUL"),
        ('[tool.pausepoint]\ngraph = ["a\\u0000.py:graph"]', "NUL"),
        ('[tool.pausepoint]\ncolumns = ["amount"]', "columns.refunds"),
    ],
    ids=["deep", "long number", "db", "graph", "columns"],
)
def test_an_odd_pyproject_is_refused_by_name(text, message):
    write("pyproject.toml", text)
    with pytest.raises(SettingsError, match=f"pyproject.toml.*{message}"):
        Settings().columns  # noqa: B018


def test_a_connection_string_is_not_taken_for_a_path():
    write("pyproject.toml", '[tool.pausepoint]\ndb = "host=db user=app"\nstore = "store.db"')
    assert (Settings().db, Settings().store) == ("host=db user=app", str(Path.cwd() / "store.db"))
