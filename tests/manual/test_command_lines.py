"""Every command line in today's manual and in the released ones parses, even if no test runs it."""

import os
import re
import shlex
import subprocess
from contextlib import suppress

import click
import pytest

from memefuse.pipeline.cli import memefuse

from helpers import ROOT
from pages import PAGES, RELEASED, examples, mentions

SHOWN = {
    line
    for page in PAGES + RELEASED
    for block in examples(page, "sh") + examples(page, "text") + mentions(page)
    for line in block.replace("\\\n", "").splitlines()
}


def commands(group=memefuse):
    for command in group.commands.values():
        yield from commands(command) if isinstance(command, click.Group) else [command]


def parse(words):
    """Read a command's arguments, without running it. A mention may lack the required ones."""
    command = memefuse
    with suppress(click.MissingParameter, click.exceptions.Exit):
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            _, command, words = command.resolve_command(click.Context(command), words)
        if words:
            command.make_context(command.name, words)


def split(line):
    line = line.replace("COMMAND", "train").removesuffix(" &")
    return shlex.split(re.sub(r"\$\w+", "1", line), comments=True)


@pytest.mark.parametrize("line", ["trian", "train --nothing", "cache lsit", "ablate --folds five"])
def test_a_wrong_command_line_is_found(line):
    with pytest.raises(click.UsageError):
        parse(split(line))


def test_each_command_line_parses():
    starts = ("memefuse ", *(f"{name} --" for name in memefuse.commands))
    lines = sorted(line.removeprefix("memefuse ") for line in SHOWN if line.startswith(starts))
    assert len(lines) > 50
    for line in lines:
        try:
            parse(split(line))
        except click.UsageError as error:
            pytest.fail(f"memefuse {line}: {error.format_message()}")


def test_flags_that_are_shown_together_belong_to_one_command():
    known = [{s for p in each.params for s in p.opts + p.secondary_opts} for each in commands()]
    shown = [{*re.findall(r"--[a-z][\w-]*", line)} for line in SHOWN if line.startswith("--")]
    assert len(shown) > 50
    assert [flags for flags in shown if not any(flags <= own for own in known)] == []


def test_each_call_of_make_has_its_target_and_gives_commands_that_parse():
    parsed = 0
    for line in sorted(line for line in SHOWN if re.match("make( |$)", line)):
        dry = ["make", "--dry-run", *split(line)[1:]]
        done = subprocess.run(
            dry, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        for words in re.findall(r"^\S+/bin/memefuse (.*?)(?: >&2)?$", done.stdout, re.MULTILINE):
            parse(shlex.split(words))
            parsed += 1
    assert parsed > 10


def test_every_flag_has_help_in_the_command_lines_own_words():
    flags = [p for command in commands() for p in command.params if isinstance(p, click.Option)]
    assert [each.opts for each in flags if not each.help or "As for" in each.help] == []
