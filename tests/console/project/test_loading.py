import json
import os
import sys

import pytest

from pausepoint.console.project import GraphLoadError, SettingsError
from pausepoint.console.project.graphs import Loader
from pausepoint.console.project.settings import Settings
from tests.console.project.home import FLOW, write


def loader(*targets):
    return Loader(Settings(graphs=targets).sources, {"configurable": {"model": "small"}})


def shouts(graph):
    return graph.invoke({"text": "hi"}) == {"text": "HI"}


@pytest.mark.parametrize(
    "definition",
    [
        "target = builder",
        "target = builder.compile()",
        "def target(): return builder",
        "def target(checkpointer=None): return builder.compile(checkpointer)",
        "def target(config): return builder if config['configurable']['model'] else None",
        "def target(*, config=None): return config and builder",
        "async def target(config): return builder.compile()",
    ],
)
def test_a_target_is_a_builder_a_graph_or_a_factory(definition):
    write("flow.py", FLOW + definition)
    (graph,) = loader("flow.py:target")().values()
    assert shouts(graph)


@pytest.mark.parametrize("kind", ["", "async"])
def test_a_context_manager_stays_open_until_the_loader_closes(kind):
    write(
        "flow.py",
        f"{FLOW}import contextlib\nevents = []\n@contextlib.{kind}contextmanager\n"
        + f"{kind} def target():\n".lstrip()
        + "    events.append('in')\n    yield builder\n    events.append('out')\n",
    )
    load = loader("flow.py:target")
    assert shouts(load()["target"])
    assert load() is load()
    assert sys.modules["flow"].events == ["in"]
    load.close()
    assert sys.modules["flow"].events == ["in", "out"]


@pytest.mark.parametrize(
    ("target", "file", "statement", "module"),
    [
        ("flows/main.py", "flows/main.py", "from parts import builder", "main"),
        ("flows/main.py", "flows/main.py", "from .parts import builder", "flows.main"),
        ("flows/main.py", "flows/main.py", "from flows.parts import builder", "main"),
        ("flows.main", "flows/main.py", "from flows.parts import builder", "flows.main"),
        ("flows\\main.py", "flows/main.py", "from parts import builder", "main"),
    ],
)
def test_a_file_may_import_its_siblings_in_any_way(target, file, statement, module):
    write("flows/parts.py", FLOW)
    write(file, statement)
    assert shouts(loader(f"{target}:builder")()["main"])
    assert sys.modules[module].__file__.endswith(file)


@pytest.mark.parametrize("target", ["src/shop/flows/main.py", "shop.flows.main"])
def test_a_file_in_a_package_is_imported_under_its_dotted_name(target):
    write("src/shop/__init__.py", "")
    write("src/shop/parts.py", FLOW)
    write("src/shop/flows/__init__.py", "")
    write("src/shop/flows/main.py", "from ..parts import builder")
    assert shouts(loader(f"{target}:builder")()["main"])
    assert "shop.flows.main" in sys.modules


@pytest.mark.parametrize("name", ["email.py", "click.py", "my-flow.py", "flow.v2.py"])
def test_a_file_may_have_a_name_that_is_taken_or_odd(name):
    write(name, FLOW)
    (graph,) = loader(f"{name}:builder")().values()
    assert shouts(graph)
    assert hasattr(__import__("email"), "message_from_string")


def test_two_files_with_one_name_are_two_graphs():
    write("a/graph.py", FLOW)
    write("b/graph.py", FLOW.replace("upper", "title"))
    graphs = loader("a/graph.py:builder", "b/graph.py:builder")()
    results = {label: graph.invoke({"text": "hi"})["text"] for label, graph in graphs.items()}
    assert results == {"a/graph.py:builder": "HI", "b/graph.py:builder": "Hi"}


def test_a_graph_is_never_given_the_sibling_of_another():
    for folder in "ab":
        write(f"{folder}/parts.py", FLOW)
        write(f"{folder}/{folder}_main.py", "from parts import builder")
    with pytest.raises(GraphLoadError, match="their own module 'parts'"):
        loader("a/a_main.py:builder", "b/b_main.py:builder")()


@pytest.mark.parametrize("env", ["./.env", {"FROM_FILE": "file", "FROM_SHELL": "file"}])
def test_the_env_of_langgraph_json_is_set_before_import_and_the_shell_wins(env):
    os.environ["FROM_SHELL"] = "shell"
    write(".env", "FROM_FILE=file\nFROM_SHELL=file\n")
    write("lib/helping.py", "import os\nseen = os.environ['FROM_FILE'], os.environ['FROM_SHELL']")
    write("flow.py", FLOW + "import helping")
    manifest = {"graphs": {"loud": "./flow.py:builder"}, "env": env, "dependencies": ["./lib", "x"]}
    write("langgraph.json", json.dumps(manifest))
    assert list(loader()()) == ["loud"]
    assert sys.modules["helping"].seen == ("file", "shell")


def test_a_variable_that_cannot_be_set_is_named():
    write("langgraph.json", json.dumps({"graphs": {"a": "a.py:g"}, "env": {"A=B": "c"}}))
    with pytest.raises(SettingsError, match="'A=B'"):
        loader()()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (FLOW, "flwo.py:builder", "no file .*Did you mean 'flow.py'"),
        (FLOW, "flow.py:graph", "has no 'graph'. The choices are 'builder'"),
        (FLOW, "nowhere.flow:graph", "No module named 'nowhere'"),
        ("graph = 3", "flow.py:graph", "'graph' is a value of type int"),
        ("def graph(): pass", "flow.py:graph", "'graph' returned None"),
        ("def graph(model): pass", "flow.py:graph", "this one needs 'model'"),
        ("\ndef graph(): 1 / 0", "flow.py:graph", r"ZeroDivisionError.*flow.py, line 2\)"),
        ("import not_installed", "flow.py:graph", "'not_installed'.*line 1.*Is it installed"),
        ("import langgraph.gone", "flow.py:graph", r"pip install '\.\[langgraph\]'"),
        ("def (:", "flow.py:graph", r"SyntaxError.*flow.py, line 1"),
        ("import sys\nsys.exit(0)", "flow.py:graph", "exits while being imported.*line 2"),
        ("raise OSError('a\\nb')", "flow.py:graph", "OSError: a b"),
        (FLOW + "builder.add_edge('shout', 'gone')", "flow.py:builder", "'gone'"),
        (
            "import contextlib\n@contextlib.asynccontextmanager\n"
            "async def graph():\n    raise KeyError('token')\n    yield",
            "flow.py:graph",
            "KeyError: 'token'.*line 4",
        ),
    ],
)
def test_a_target_that_gives_no_graph_says_why_in_one_line(source, target, message):
    write("flow.py", source)
    with pytest.raises(GraphLoadError, match=message) as caught:
        loader(target)()
    assert "\n" not in str(caught.value)
