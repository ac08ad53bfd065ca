from typing import Annotated

import typer

from pcsim.cli.options import model_keys
from pcsim.cli.terminal import say
from pcsim.model.library import read_model_file, shipped


def run(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Print this model's file, to copy.")] = None,
) -> None:
    """List the models that come with pcsim."""
    if name is not None:
        say(read_model_file(name)[1].rstrip())
        return
    width = max(map(len, shipped()))
    for each in shipped():
        keys = model_keys(each)
        say(f"{each:<{width}}  {'[HMM] ' * ('hmm' in keys)}{keys.get('description', '')}")
