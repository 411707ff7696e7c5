import json
import os
import sys
import traceback

import pytest

from pausepoint.console.project import GraphLoadError, SettingsError
from pausepoint.console.project.loader import Loader
from pausepoint.console.project.settings import Settings
from tests.console.project.home import FLOW, write


def loader(*targets):
    return Loader(Settings(graphs=targets).sources, {"configurable": {"model": "small"}})


def graphs_of(source):
    loaded = source.load()
    for failure in loaded.failures.values():
        raise failure
    return {each.name: each.graph for each in loaded.graphs}


def load(*targets):
    return graphs_of(loader(*targets))


def manifest(**settings):
    write("langgraph.json", json.dumps(settings))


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
    (graph,) = load("flow.py:target").values()
    assert shouts(graph)


@pytest.mark.parametrize("kind", ["", "async"])
def test_a_context_manager_stays_open_until_the_loader_closes(kind):
    write(
        "flow.py",
        f"{FLOW}import contextlib\nevents = []\n@contextlib.{kind}contextmanager\n"
        + f"{kind} def target():\n".lstrip()
        + "    events.append('in')\n    yield builder\n    events.append('out')\n",
    )
    source = loader("flow.py:target")
    assert shouts(graphs_of(source)["target"])
    assert source.load() == source.load()
    assert sys.modules["flow"].events == ["in"]
    source.close()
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
    assert shouts(load(f"{target}:builder")["main"])
    assert sys.modules[module].__file__.endswith(file)


@pytest.mark.parametrize("target", ["src/shop/flows/main.py", "shop.flows.main"])
def test_a_file_in_a_package_is_imported_under_its_dotted_name(target):
    write("src/shop/__init__.py", "")
    write("src/shop/parts.py", FLOW)
    write("src/shop/flows/__init__.py", "")
    write("src/shop/flows/main.py", "from ..parts import builder")
    assert shouts(load(f"{target}:builder")["main"])
    assert "shop.flows.main" in sys.modules


@pytest.mark.parametrize("name", ["email.py", "click.py", "my-flow.py", "flow.v2.py"])
def test_a_file_may_have_a_name_that_is_taken_or_odd(name):
    write(name, FLOW)
    (graph,) = load(f"{name}:builder").values()
    assert shouts(graph)
    assert hasattr(__import__("email"), "message_from_string")


def test_two_files_with_one_name_are_two_graphs():
    write("a/graph.py", FLOW)
    write("b/graph.py", FLOW.replace("upper", "title"))
    graphs = load("a/graph.py:builder", "b/graph.py:builder")
    results = {label: graph.invoke({"text": "hi"})["text"] for label, graph in graphs.items()}
    assert results == {"a/graph.py:builder": "HI", "b/graph.py:builder": "Hi"}


def test_a_graph_is_never_given_the_sibling_of_another():
    for folder in "ab":
        write(f"{folder}/parts.py", FLOW)
        write(f"{folder}/{folder}_main.py", "from parts import builder")
    with pytest.raises(GraphLoadError, match="their own module 'parts'"):
        load("a/a_main.py:builder", "b/b_main.py:builder")


@pytest.mark.parametrize("env", ["./.env", {"FROM_FILE": "file", "FROM_SHELL": "file"}])
def test_the_env_of_langgraph_json_is_set_before_import_and_the_shell_wins(env):
    os.environ["FROM_SHELL"] = "shell"
    write(".env", "FROM_FILE=file\nFROM_SHELL=file\n")
    write("lib/helping.py", "import os\nseen = os.environ['FROM_FILE'], os.environ['FROM_SHELL']")
    write("flow.py", FLOW + "import helping")
    manifest(graphs={"loud": "./flow.py:builder"}, env=env, dependencies=["./lib", "x"])
    assert list(load()) == ["loud"]
    assert sys.modules["helping"].seen == ("file", "shell")


def test_a_variable_that_cannot_be_set_is_named():
    manifest(graphs={"a": "a.py:g"}, env={"A=B": "c"})
    with pytest.raises(SettingsError, match="'A=B'"):
        load()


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
        load(target)
    assert "\n" not in str(caught.value)


def test_a_stray_line_in_the_env_file_is_passed_over():
    write(".env", "FIRST=1\nask Jo for the key\nSECOND=2\n")
    write("flow.py", FLOW)
    manifest(graphs={"loud": "./flow.py:builder"}, env=".env")
    assert list(load()) == ["loud"]
    assert (os.environ["FIRST"], os.environ["SECOND"]) == ("1", "2")


@pytest.mark.parametrize("dependency", [".", "./src", "src"])
def test_a_module_in_a_package_hides_neither_that_package_nor_an_installed_one(dependency):
    for name in ("__init__", "shop", "aiosqlite"):
        write(f"src/shop/{name}.py", "")
    write("src/shop/parts.py", FLOW)
    write("src/shop/main.py", "from aiosqlite import connect\nfrom shop.parts import builder")
    manifest(graphs={"loud": "./src/shop/main.py:builder"}, dependencies=[dependency])
    assert shouts(load()["loud"])


def test_a_graph_that_cannot_be_loaded_leaves_the_others_alone():
    write("broken.py", "import not_installed")
    write("flow.py", FLOW)
    manifest(graphs={"a": "./broken.py:g", "web": "./web/graph.ts:$g", "loud": "./flow.py:builder"})
    graphs, failures = loader().load()
    assert [each.name for each in graphs] == ["loud"]
    assert "not_installed" in str(failures["a"]) and "JavaScript" in str(failures["web"])


def test_only_a_name_that_the_author_gave_counts_as_given():
    write("flow.py", FLOW + "live = builder.compile(name='Live')")
    manifest(graphs={"desk": "./flow.py:builder", "other": "./flow.py:live"})
    found = (*loader("flow.py:builder", "flow.py:live").load().graphs, *loader().load().graphs)
    assert [(each.name, each.named, each.key) for each in found] == [
        ("flow", False, None),
        ("Live", True, None),
        ("desk", True, "desk"),
        ("Live", True, "other"),
    ]


@pytest.mark.parametrize(
    "parameters",
    [
        "config, runtime: ServerRuntime",
        "runtime: 'ServerRuntime[dict]', config",
        "runtime: ServerRuntime, /, config=None",
    ],
)
def test_a_factory_is_called_again_for_each_action_with_its_config_and_runtime(parameters):
    write(
        "flow.py",
        f"{FLOW}import contextlib\nfrom langgraph_sdk.runtime import ServerRuntime\nevents = []\n"
        f"@contextlib.asynccontextmanager\nasync def target({parameters}):\n"
        "    running = runtime.execution_runtime\n"
        "    events.append((config['configurable']['model'], running and running.context))\n"
        "    yield builder\n"
        "    events.append('out')\n",
    )
    source = loader("flow.py:target")
    (loaded,) = source.load().graphs
    with loaded.build({"configurable": {"model": "large"}}, "context") as graph:
        assert shouts(graph)
    assert sys.modules["flow"].events == [("small", None), ("large", "context"), "out"]
    source.close()


def test_a_factory_that_needs_a_threads_settings_is_loaded_once_it_has_them():
    write("flow.py", FLOW + "def target(config): return config['configurable']['user'] and builder")
    source = loader("flow.py:target")
    assert "KeyError: 'user'" in str(source.load().failures["target"])
    (loaded,) = source.load({"configurable": {"user": "jo"}}).graphs
    assert shouts(loaded.graph)


def save_again(path, text):
    """Within the same second, as far as cached bytecode can tell."""
    before = os.stat(path)
    os.utime(write(path, text), ns=(before.st_atime_ns, before.st_mtime_ns + 1))


def test_a_change_in_an_imported_file_is_noticed_and_reloaded(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    parts = write("parts.py", FLOW)
    write("flow.py", "from parts import builder")
    source = loader("flow.py:builder")
    old = graphs_of(source)["flow"]
    assert source.changed_files() == []
    save_again(parts, FLOW.replace("upper", "title"))
    assert source.changed_files() == [str(parts.resolve())]
    assert source.reload().graphs[0].graph.invoke({"text": "hi"}) == {"text": "Hi"}
    assert shouts(old) and source.changed_files() == []


def test_mending_a_file_that_could_not_be_imported_is_noticed():
    parts = write("parts.py", "def (:")
    write("flow.py", "from parts import builder")
    source = loader("flow.py:builder")
    assert source.load().failures
    save_again(parts, FLOW)
    assert source.changed_files() == [str(parts.resolve())]
    assert shouts(source.reload().graphs[0].graph)


def test_a_traceback_quotes_the_code_that_ran_and_not_the_file_as_it_now_is():
    flow = write("flow.py", FLOW.replace("upper", "uper"))
    graph = load("flow.py:builder")["flow"]
    save_again(flow, FLOW)
    with pytest.raises(AttributeError) as caught:
        shouts(graph)
    assert '["text"].uper()' in "".join(traceback.format_exception(caught.value))
