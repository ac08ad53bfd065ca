"""The command line. A command imports its heavy parts only when it runs, so that help is instant."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from pcsim import __version__
from pcsim.cli import compare, infer, learn, listing, plot, simulate, sweep
from pcsim.errors import Error

COMMANDS: dict[str, Callable[..., None]] = {
    "compare": compare.run,
    "infer": infer.run,
    "simulate": simulate.run,
    "learn": learn.run,
    "plot": plot.run,
    "sweep": sweep.run,
    "list": listing.run,
}


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and stop.")] = False,
) -> None:
    """Simulate predictive-coding circuits, and check them against exact inference.

    Start with: pcsim compare convolution
    """
    if version or context.invoked_subcommand is None:
        print(f"pcsim {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for a failure, 2 for wrong usage, 130 if interrupted."""
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback(invoke_without_command=True)(_start)
    for name, command in COMMANDS.items():
        app.command(name)(command)
    try:
        return typer.main.get_command(app).main(arguments, "pcsim", standalone_mode=False) or 0
    except typer.TyperException as problem:
        return _fail(f"{problem.format_message()} See --help.", problem.exit_code)
    except Error as problem:
        return _fail(str(problem))
    except OSError as problem:
        place = problem.filename2 or problem.filename or "output"
        return _fail(f"{place}: {problem.strerror or problem}. Check the path and the disk.")
    except SystemError as problem:  # how Numba reports Ctrl+C that lands as a kernel returns
        cause: BaseException | None = problem
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KeyboardInterrupt):
            raise
        return 130
    except MemoryError:
        return _fail("there is not enough memory. Use fewer samples or a smaller model.")


def _fail(message: str, status: int = 1) -> int:
    print("pcsim:", *message.split(), file=sys.stderr)
    return status
