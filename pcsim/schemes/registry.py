"""The schemes by name. Adding an entry to `SCHEMES` adds one to `infer`, `Stream` and the rest."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pcsim.errors import InputError
from pcsim.run.plan import Plan
from pcsim.schemes.generalised.plan import continuous, local
from pcsim.schemes.mixture.plan import sampled
from pcsim.schemes.window.plan import window
from pcsim.support.checks import check_settings, one_of, whole_number

SCHEMES: dict[str, Callable[..., Plan]] = {
    "sampled": sampled,
    "window": window,
    "continuous": continuous,
    "local": local,
}


def scheme_with(scheme: str, lookahead: int | str, settings: dict[str, Any]) -> Callable[..., Plan]:
    """A function from a model and a trial to that scheme's plan. Its keywords override the `settings`."""
    if lookahead == "all":
        raise InputError('lookahead: a circuit cannot see "all". Give a number of samples, or use the reference.')
    plan = SCHEMES[one_of("scheme", scheme, SCHEMES)]
    known = [p.name for p in inspect.signature(plan).parameters.values() if p.kind is p.KEYWORD_ONLY]
    check_settings(settings, known, f"the {scheme} scheme")
    return partial(plan, lookahead=whole_number("lookahead", lookahead), **settings)
