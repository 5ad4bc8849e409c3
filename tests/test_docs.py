"""The manual: every snippet runs, every link leads somewhere, and no name or code is missing.

Pages and blocks are found here, and a block that nothing knows how to run fails. A name or a file
that a snippet takes for granted goes in `tests/docs_stand_ins.py`.
"""

import argparse
import ast
import importlib
import io
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import lightning as L
import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from sphinx.application import Sphinx

import lightning_symnoise
from lightning_symnoise import NoiseReport
from lightning_symnoise.cli import main
from tests import docs_stand_ins as stand_ins

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted(Path(lightning_symnoise.__file__).parent.rglob("*.py"))
EPOCHS = 3  # the fewest in which Delora takes all its steps


def blocks(page, *languages):
    """The fences of these languages, or all of them."""
    fences = [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]
    return [fence for fence in fences if not languages or fence.info in languages]


def pages_with(*languages):
    pages = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def _own_process_state(monkeypatch, tmp_path):
    """Nothing is downloaded, and what commands and scripts change in the process is put back."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    torch.manual_seed(0)
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path / "cache")):
        yield
    sys.modules.pop("my_project", None)


@pages_with()
def test_every_block_is_of_a_kind_that_is_checked(page):
    output_or_sphinx = {"text", "{include} ../README.md", "{toctree}", "{eval-rst}"}
    kinds = {fence.info for fence in blocks(page)} - output_or_sphinx
    assert kinds <= {"python", "sh", "bash", "yaml", "json"}


@pages_with("python")
def test_python_blocks_run_in_order(page, monkeypatch):
    start = L.Trainer.__init__

    def briefly(trainer, **options):
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        start(trainer, **{"accelerator": "cpu"} | options | quiet | {"max_epochs": EPOCHS})

    monkeypatch.setattr(L.Trainer, "__init__", briefly)
    fences = blocks(page, "python")
    names = stand_ins.for_python("".join(fence.content for fence in fences))
    for fence in fences:
        padding = "\n" * (fence.map[0] + 1)  # so that a traceback shows the page's own line
        exec(compile(padding + fence.content, page, "exec"), names)


@pages_with("yaml")
def test_yaml_blocks_train(page):
    stand_ins.for_commands("my_project")
    base = yaml.safe_load((ROOT / "examples/configs/digits.yaml").read_text())
    for fence in blocks(page, "yaml"):
        Path("run.yaml").write_text(yaml.safe_dump(base | yaml.safe_load(fence.content)))
        symnoise("fit", "--config", "run.yaml")


@pages_with("json")
def test_json_blocks_are_fixes_files(page):
    labels = torch.arange(100) % 2
    report = NoiseReport.from_probabilities(0.1 + 0.8 * labels, labels)
    for fence in blocks(page, "json"):
        Path("fixes.json").write_text(fence.content, encoding="utf-8")
        fixed = report.with_fixes("fixes.json", check_inputs=False)
        assert len(fixed.decided) + len(fixed.checked) == fence.content.count('"action"')


@pages_with("sh", "bash")
def test_shell_blocks_run_in_order(page):
    script = "".join(fence.content for fence in blocks(page, "sh", "bash"))
    stand_ins.for_commands(script)
    Path("examples").symlink_to(ROOT / "examples")
    lines = commands(script)
    assert lines
    for program, *arguments in lines:
        PROGRAMS[program](*arguments)


def commands(script):
    """Each command's words, after bash has dealt with quotes, loops and comments."""
    recorders = [f"{name}() {{ printf '%s\\t' {name} \"$@\"; echo; }}" for name in PROGRAMS]
    # Without a PATH, a program that is not in PROGRAMS is not found.
    script = "\n".join(["set -eu", "PATH=/nowhere", *recorders, script])
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line.split("\t")[:-1] for line in done.stdout.splitlines()]


def symnoise(*arguments):
    # Bash met these patterns before the earlier commands had made their files.
    words = [str(*Path().glob(word)) if "*" in word else word for word in arguments]
    if "fixes.json" in words:
        if not Path("audit").exists():
            symnoise("audit", "news.csv", "--label", "label", "--out", "audit")
        stand_ins.review(NoiseReport.load("audit/report.safetensors"))
    if any(word.startswith("examples/paper/") for word in words):
        words.append("--print_config")  # tests/test_paper_data.py runs these lines on small files
    if words[-1] == "--print_config" or any(word.endswith("help") for word in words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words)
        return
    if words[0] == "fit":
        epochs = 2 if "--ckpt_path" in words else 1
        words += [f"--trainer.max_epochs={epochs}", "--trainer.limit_train_batches=3"]
    assert main(words) == 0, words


class Parsed(BaseException):
    """Ends a script once its parser has accepted the arguments."""


def python(script, *arguments):
    path, parse = ROOT / script, argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, _=None):
        parse(parser, arguments)
        raise Parsed

    imported = set(sys.modules)
    try:
        with (
            mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
            mock.patch.object(L.Trainer, "fit", side_effect=AssertionError("It has no parser.")),
            mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
            pytest.raises(Parsed),
        ):
            runpy.run_path(str(path), run_name="__main__")
    finally:
        # Scripts import their neighbours by bare names, which another folder may use too.
        for name in {one.stem for one in path.parent.glob("*.py")} - imported:
            sys.modules.pop(name, None)


def make(*arguments):
    subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)


def pip(command, *requirements):
    assert command == "install"
    extras = (ROOT / "pyproject.toml").read_text().partition("optional-dependencies]")[2]
    known = re.findall(r"^(\w+) = ", extras.partition("\n[")[0], re.MULTILINE)
    for text in requirements:
        requirement = Requirement(re.sub(r"^\.", "clone", text))
        assert requirement.name != "clone" or requirement.extras <= set(known), text


def wandb(command, folder):
    from wandb.cli.cli import cli

    assert command in cli.commands
    assert Path(folder).exists()


PROGRAMS = {program.__name__: program for program in (symnoise, python, make, pip, wandb)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("## Manual")[2]
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", manual))
    assert listed == {page.name for page in PAGES} - {"README.md", "index.md"}


def raised_codes():
    """The codes that stand beside a message: `(code, text)`, or `notes[code] = text`."""

    def is_code(node):
        return isinstance(node, ast.Constant) and re.fullmatch(r"[a-z]+(_[a-z]+)+", str(node.value))

    def is_message(node):
        parts = [one.value for one in ast.walk(node) if isinstance(one, ast.Constant)]
        return isinstance(node, ast.Constant | ast.JoinedStr) and any(" " in str(p) for p in parts)

    for source in SOURCES:
        for node in ast.walk(ast.parse(source.read_text())):
            match node:
                case (
                    ast.Tuple(elts=[code, text])
                    | ast.Call(func=ast.Name(id="ReportWarning"), args=[code, text])
                    | ast.Assign(targets=[ast.Subscript(slice=code)], value=text)
                ) if is_code(code) and is_message(text):
                    yield code.value


def test_troubleshooting_has_every_warning_code_and_no_other():
    page = (ROOT / "docs/troubleshooting.md").read_text().partition("## Warning codes")[2]
    listed = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    raised = set(raised_codes())
    assert raised
    assert raised - listed == set()
    code = "".join(source.read_text() for source in SOURCES)
    assert {name for name in listed if f'"{name}"' not in code} == set()


def public_names():
    modules = [lightning_symnoise]
    for found in pkgutil.iter_modules(lightning_symnoise.__path__):
        if not found.name.startswith("_"):
            modules.append(importlib.import_module(f"lightning_symnoise.{found.name}"))
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }


def test_the_reference_has_every_public_name():
    only = {"root_doc": "api", "include_patterns": ["api.md"]}
    docs, quiet = ROOT / "docs", io.StringIO()
    site = Sphinx(docs, docs, "site", "trees", "dummy", only, status=quiet, warning=quiet)
    site.build()
    public = public_names()
    listed = [public[name] for name in site.env.domains["py"].objects if name in public]
    assert [name for name, value in public.items() if value not in listed] == []
    assert [name for name, value in public.items() if not value.__doc__] == []
