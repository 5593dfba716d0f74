"""Writes docs/cli.md from the commands' own help: python -m tools.cli_reference"""

from pathlib import Path

import click

from podpatch.cli import LISTED, main

PAGE = Path(__file__).parents[1] / "docs/cli.md"
HEAD = """\
# The command line

<!-- Written by tools/cli_reference.py from the commands' own help. -->

Results go to stdout, and logs and errors to stderr. Bad input exits 2, with the file, the line, the cause and the fix.
`kubectl podpatch` is the same program.

## What stays

Later releases keep what is written against these working: the commands, options and exit codes on this page, the
[patch format](patches.md), `PODPATCH_PATCHES`, the agent's [routes](security.md#the-agents-port), the keys of
`-o json`, the [metrics](monitoring.md) and the chart's values. They also open the node state, the annotations, the
Lease and the snapshots that this one stores. Text for people may change, and no Python name is public.

## Shell completion

| shell | add to | this line |
|---|---|---|
| bash | `~/.bashrc` | `eval "$(_PODPATCH_COMPLETE=bash_source podpatch)"` |
| zsh | `~/.zshrc` | `eval "$(_PODPATCH_COMPLETE=zsh_source podpatch)"` |
| fish | `~/.config/fish/config.fish` | `_PODPATCH_COMPLETE=fish_source podpatch \\| source` |
"""


def page() -> str:
    top = click.Context(main, info_name="podpatch", terminal_width=110, max_content_width=110, **main.context_settings)
    sections = [HEAD]
    for name in LISTED:
        command = main.get_command(top, name)
        text = command.get_help(click.Context(command, parent=top, info_name=name, **command.context_settings))
        sections.append(f"## {name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
