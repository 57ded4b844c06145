"""The manual: its examples run, its links resolve, and it names every option.

A page's `sh` and `python` blocks, and the whole commands in its tables, run in order in a folder of
`margrave examples` that also holds the README's news.model. Readers do not see these marks:

    <!-- not run: REASON -->   straight before a block that installs, or needs another machine
    <!-- slow -->              anywhere in a page whose examples need processes or many kernels
"""

import gzip
import re
import shlex
import shutil
import socket
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import margrave
from margrave import cli

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LANGUAGES = "sh", "python", "text", "dockerfile"
WHOLE_COMMAND = re.compile(r"(cat \S+ \| )?margrave \w+ (- |[a-z][\w.]* \S)")
ELSEWHERE = re.compile(r"""://|cluster[ =]["']?(?!local:)[\w.-]+:\d""")


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page, kind):
    return [each for token in tokens_of(page) for each in token.children or () if each.type == kind]


def examples_of(page):
    """The language, line number and text of each example."""
    tokens = tokens_of(page)
    for before, token in zip([tokens[0], *tokens], tokens, strict=False):
        if token.type == "fence" and not before.content.startswith("<!-- not run: "):
            assert token.info in LANGUAGES, f"{page.name}, line {token.map[0] + 1}: which language?"
            if token.info in ("sh", "python"):
                yield token.info, token.map[0] + 2, token.content
        elif before.type == "td_open":
            for span in token.children:
                if span.type == "code_inline" and WHOLE_COMMAND.match(span.content):
                    yield "sh", token.map[0] + 1, span.content


def run_line(line, monkeypatch):
    """Run `cd`, or one of our commands, which `cat` or `zcat` may feed."""
    feeder, _, command = line.rpartition(" | ")
    fed = b""
    if feeder:
        program, pattern = shlex.split(feeder)
        decode = {"cat": bytes, "zcat": gzip.decompress}[program]
        fed = b"".join(decode(path.read_bytes()) for path in sorted(Path().glob(pattern)))
    match shlex.split(command, comments=True):
        case []:
            return
        case ["cd", folder]:
            return monkeypatch.chdir(folder)
        case ["margrave", *arguments] if "warmup" not in arguments:  # which compiles everything
            pass
        case ["sofia-ml", *flags]:
            arguments = ["sofia", *flags]
        case _:
            pytest.fail(f"cannot run {line!r}; mark its block as not run")
    result = CliRunner().invoke(cli.margrave, arguments, fed, catch_exceptions=False)
    assert result.exit_code == 0 and "Warning" not in result.stderr, f"{line}\n{result.output}"


@pytest.fixture(scope="module")
def playground(tmp_path_factory):
    folder = tmp_path_factory.mktemp("playground")
    assert CliRunner().invoke(cli.margrave, ["examples", str(folder)]).exit_code == 0
    margrave.train(folder / "news.train").save(folder / "news.model")
    return folder


@pytest.fixture
def offline(monkeypatch):
    connect = socket.socket.connect

    def connect_here(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1", address
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", connect_here)


def case(page):
    slow = "<!-- slow -->" in page.read_text("utf-8")
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if any(examples_of(page))])
@pytest.mark.filterwarnings("error::margrave.ConvergenceWarning")
def test_examples_run(page, playground, offline, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(playground, tmp_path / "here"))
    names = {"margrave": margrave, "__name__": "__main__"}
    for language, number, text in examples_of(page):
        assert not ELSEWHERE.search(text), f"line {number} names a host; mark it as not run"
        if language == "python":
            exec(compile("\n" * (number - 1) + text, page, "exec"), names)
        else:
            for line in text.replace("\\\n", "").splitlines():
                run_line(line, monkeypatch)


def test_the_example_data_can_be_learned_and_replaces_nothing(playground, cli):
    assert (
        margrave.load(playground / "news.model").evaluate(playground / "news.test").accuracy > 0.8
    )
    assert "not empty" in cli("examples", playground, status=2).stderr


def anchors_of(page):
    """The names that GitHub gives to the headings."""
    tokens = tokens_of(page)
    headings = (tokens[at + 1] for at, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.content).lower().replace(" ", "-") for each in headings}


def links_of(page):
    """The file and the heading that each link within the project leads to."""
    for token in inline(page, "link_open") + inline(page, "image"):
        path, _, anchor = (token.attrGet("href") or token.attrGet("src")).partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def test_links_resolve():
    pages = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"]
    anchors = {page: {"", *anchors_of(page)} for page in pages}
    broken = [
        f"{page.name} links to {target.name}#{anchor}"
        for page in pages
        for target, anchor in links_of(page)
        if not target.exists() or anchor not in anchors.get(target, {""})
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert not set(PAGES[1:]) - {target for target, _ in links_of(PAGES[0])}


def commands_of(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = commands_of(command) if isinstance(command, click.Group) else [("", command)]
        yield from ((f"{name} {rest}".strip(), each) for rest, each in inner)


def test_the_reference_names_every_command_and_option():
    """A command with a page of its own has its options there."""
    reference = ROOT / "docs" / "cli.md"
    own = {"sofia": "sofia-ml", "liblinear": "liblinear", "export": "liblinear"}
    own |= {"compare": "compare", "tune": "tuning"}
    missing = []
    for name, command in commands_of(cli.margrave):
        text = reference.read_text("utf-8")
        missing += [name] * (f"margrave {name}" not in text)
        if page := own.get(name.split()[0]):
            text += reference.with_stem(page).read_text("utf-8")
        flags = set(re.findall(r"(?<![\w-])(--[\w-]+|-[A-Za-z])", text))
        missing += [
            f"{name} {option.opts[-1]}"
            for option in command.params
            if isinstance(option, click.Option) and not option.hidden
            if flags.isdisjoint([*option.opts, *option.secondary_opts])
        ]
    assert not missing
