"""Reading the manual's examples, and following a page as its reader would."""

import glob
import os
import re
import runpy
import shlex
from pathlib import Path

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The examples of earlier releases' pages, without the prose. They are never edited.
RELEASED = sorted(ROOT.glob("tests/stored/manual-*/**/*.md"))
BLOCK = re.compile(r"(?:\b[Ii]n\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page):
    """Each code block's file name (if the text before it says "In `name`:"), language and text."""
    return BLOCK.findall((ROOT / "docs" / page).read_text())


def examples(page, language="python"):
    return [content for _, kind, content in blocks(page) if kind == language]


def mentions(page):
    """Each piece of code within a sentence or a table."""
    prose = BLOCK.sub("", (ROOT / "docs" / page).read_text())
    return [" ".join(code.split()) for code in re.findall("`([^`]+)`", prose)]


def steps(page):
    """The blocks that `follow` writes or runs."""
    return [block for block in blocks(page) if block[0] or block[1] in ("python", "sh")]


def write_files(page):
    for name, _, content in blocks(page):
        if name:
            Path(name).write_text(content)


def run(source):
    exec(source, names := {"__name__": __name__})
    return names


def follow(page, cli, skip=()):
    """Run a page's examples. Returns the commands' results, and the programs' variables."""
    write_files(page)
    results, names = [], {}
    for name, language, content in blocks(page):
        if language == "python" and not name:
            names |= run(content)
        for line in content.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            if program == "python":
                runpy.run_path(*words)
            elif line not in skip:
                words = [each for word in words for each in _expand(word)]
                results.append(result := cli(*words))
                assert result.code == 0 and "not run" not in result.err, f"{line}\n{result.err}"
    return results, names


def _expand(word):
    return glob.glob(os.path.expanduser(word)) if "*" in word else [word]  # noqa: PTH111, PTH207
