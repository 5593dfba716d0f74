"""The command line. A command's module is imported only when it is called, so that `diff` starts fast."""

import gc
import importlib
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from podpatch import __version__
from podpatch.core.terminal import printable
from podpatch.errors import Refusal, did_you_mean
from podpatch.lazy_imports import lazy_imports

with lazy_imports():
    import click

# The sections of --help. Each maps a command's name to the module that defines it, as a function of the same name.
SECTIONS = {
    "Offline": {"diff": "diff", "check": "check", "render": "render", "schema": "schema", "demo": "demo"},
    "Install and remove": {"doctor": "doctor", "daemonset": "daemonset", "uninstall": "uninstall"},
    "Inspect a cluster": {
        "status": "status",
        "describe": "describe",
        "history": "history",
        "hub": "hub",
        "snapshot": "snapshot",
    },
    "Control a rollout": {
        "promote": "rollout",
        "rollback": "rollout",
        "retry": "rollout",
        "freeze": "switches",
        "pause": "switches",
        "resume": "switches",
        "ungate": "ungate",
    },
    "On a node": {"apply": "apply", "run": "run", "revert": "apply"},
}
LISTED = {name: module for section in SECTIONS.values() for name, module in section.items()}
# Not for users: other commands run the first in an agent's container, and the chart's hook runs the second.
HIDDEN = {"bases": "bases", "pre-delete": "pre_delete"}


class BadInput(click.ClickException):
    exit_code = 2


def say(text: str) -> None:
    """Prints a line on stderr, with any control character escaped, since the text may quote a file or a cluster."""
    click.echo(printable(text), err=True)


def warn(text: str) -> None:
    say(f"Warning: {text}")


def _load(module: str) -> ModuleType:
    """Imported objects live as long as the process, so they are kept out of garbage collection to start faster."""
    gc.disable()
    try:
        with lazy_imports() if module == "run" else nullcontext():
            return importlib.import_module(f"{__name__}.{module}")
    finally:
        gc.freeze()
        gc.enable()


class LazyGroup(click.Group):
    """Imports a command when it is needed, groups --help into sections, and turns a Refusal into exit code 2."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(LISTED)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = (LISTED | HIDDEN).get(cmd_name)
        if module is None:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command '{cmd_name}'. {did_you_mean(cmd_name, LISTED)}".strip())
        command: click.Command = getattr(_load(module), cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in section}
            with formatter.section(heading):
                formatter.write_dl(
                    [(name, command.get_short_help_str(66)) for name, command in commands.items() if command]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise BadInput(printable(str(refusal))) from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="podpatch", message="%(prog)s %(version)s")
def main() -> None:
    """Patch static pods, such as kube-proxy on GKE, and keep them patched.

    \b
    Example:
      podpatch diff -p examples/faster-sync.yaml kube-proxy.manifest
    """
