"""Which units get how many neurons: most go where a coarse quantum would spoil the estimates most."""

from collections.abc import Mapping

import numpy as np

from pcsim.discretisation.latents import Latents
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.wiring import error_population

_POWER = 2 / 3  # neurons in proportion to (range x effect) to this power give the least summed square error
_SENSORY, _WHITE = 0.4, 0.05  # shares of the error units at the senses, and of those of white state noise
_RELAYS = 0.2  # the share of linked white error units, whose spikes help to correct the states
_FALL = 0.7  # each order of a noise matters this much as the one before
_FLOOR = 0.001  # of the largest stake; a unit with less makes no claim


def held_claims(latents: Latents, ranges: Mapping[str, np.ndarray], spread: np.ndarray) -> dict[str, np.ndarray]:
    """Each unit's share in the held circuit, from its range and the `spread` of each reported channel."""
    model, basis = latents.model, Basis(latents)
    spread = np.where(spread > 0, spread, np.inf)
    effects = {f"{name}.prediction": 1 / spread[model.dynamics.reported[name]] for name in model.dynamics.states}
    for variable, form, _, _ in latents.sources:
        mixing = basis.noises[variable.name][:, :: form.size]
        felt = np.linalg.norm(mixing / spread[model.dynamics.reported[variable.name], None], axis=0)
        felt *= latents.tick if variable.role == "state" else 1
        effects[error_population(variable)] = np.outer(felt, _FALL ** np.arange(form.size)).ravel()
    stakes = {name: ranges[name] * effect for name, effect in effects.items()}
    least = max([1e-100, *(_FLOOR * stake.max() for stake in stakes.values())])
    claims = _summing_to(1 - _SENSORY, {n: (stake > least) * stake**_POWER for n, stake in stakes.items()})
    watching = [name for name in latents.white_spans if name not in basis.relays]
    for share, names in ((_SENSORY, model.dynamics.observed), (_WHITE, watching), (_RELAYS, basis.relays)):
        claims |= _summing_to(share, {f"{n}.error": np.ones(len(ranges[f"{n}.error"])) for n in names})
    return {name: claims[name] for name in ranges}


def _summing_to(total: float, claims: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    whole = sum(claim.sum() for claim in claims.values())
    return {name: claim * total / (whole or 1) for name, claim in claims.items()}
