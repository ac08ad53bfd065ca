from typing import Annotated

import typer

from pcsim.cli.terminal import say


def run(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Print this model's file, to copy.")] = None,
) -> None:
    """List the models that come with pcsim."""
    import tomllib

    from pcsim.model.library import read_model_file, shipped

    if name is not None:
        say(read_model_file(name)[1].rstrip())
        return
    width = max(map(len, shipped()))
    for each in shipped():
        keys = tomllib.loads(read_model_file(each)[1])
        say(f"{each:<{width}}  {'[HMM] ' * ('hmm' in keys)}{keys.get('description', '')}")
