"""The manual's examples run, and its signatures, commands, links and chart are today's."""

import importlib
import inspect
import re
import shlex

import pytest
import typer

import isaac_py as isaac
from isaac_py.cli import app
from tests.support import ROOT, needs_cpu, python

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[path], re.S)


def pages_with(language):
    paths = sorted(path for path in PAGES if blocks(path, language))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@needs_cpu
@pages_with("python")
@pytest.mark.usefixtures("home")
def test_examples_run(path):
    names = {}
    for example in blocks(path, "python"):
        for module in re.findall(r"^(?:import|from) (torch|jax)", example, re.M):
            pytest.importorskip(module)
        exec(example, names)
    assert {"isaac", "accelerate"} & set(names)


@pages_with("text")
def test_signatures_are_the_functions_own(path):
    listed = re.findall(r"isaac\.(\w+)\((.*?)\)", "".join(blocks(path, "text")), re.S)
    assert listed
    for name, parameters in listed:
        real = inspect.signature(getattr(isaac, name)).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in real]
        assert inspect.signature(eval(f"lambda {' '.join(parameters.split())}: 0")) == (
            inspect.Signature(bare)
        )


def test_commands_parse():
    commands = typer.main.get_command(app).commands
    text = "".join(block for path in PAGES for block in blocks(path, "sh"))
    lines = re.findall(r"^isaac ([^>\n]*)", text, re.M)
    assert len(lines) > 10
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert commands[name].make_context(name, arguments).args == []


def test_the_api_page_names_everything_public():
    assert set(isaac.__all__) <= set(re.findall(r"`(\w+)`", PAGES[ROOT / "docs" / "api.md"]))


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / file).resolve() if file else path
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        assert anchor in (
            "",
            *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles),
        )


def test_the_chart_shows_the_benchmarks_page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    chart = importlib.import_module("benchmarks_chart")
    drawn = re.findall(r">([^<]*×)<", (ROOT / "docs" / "speed.svg").read_text("utf-8"))
    assert drawn == [
        chart.caption(*each) for each in chart.ranges(PAGES[ROOT / "docs/benchmarks.md"]).values()
    ]


def test_regenerating_replaces_one_machines_blocks_and_keeps_those_that_fail(tmp_path):
    def block(machine, code, output):
        return f"<!-- {machine} -->\n`python -c '{code}'`\n\n{output}\n\n<!-- end -->\n"

    kept = PAGES[ROOT / "docs/benchmarks.md"] + block("a", "print(1); exit(3)", "old")
    kept += block("b", "print(2)", "old")
    (page := tmp_path / "page.md").write_text(kept + block("a", "print(6 * 7)", "old"), "utf-8")
    options = "--page", page, "--chart", tmp_path / "chart.svg"
    done = python("-m", "benchmarks_page", "a", *options, PYTHONPATH=ROOT / "scripts")
    assert (done.returncode, "exit(3)" in done.stderr) == (1, True)
    assert page.read_text("utf-8") == kept + block("a", "print(6 * 7)", "42")
