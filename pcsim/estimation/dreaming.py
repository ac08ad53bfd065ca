"""Records that a model makes up, quickly, with the noise chains and steps that its filter uses."""

from dataclasses import replace

import numpy as np

from pcsim._kernels import dot
from pcsim.data.trial import Trial
from pcsim.discretisation.integration import integrate
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.transition import Crossing, crossings, cuts_of, path_of, piece_of
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.support.compiling import compiled


def dream(
    latents: Latents, like: Trial, clock: Clock, place: np.ndarray, substeps: int, random: np.random.Generator
) -> tuple[Trial, np.ndarray]:
    """A trial with the times, inputs and gaps of `like`, and its states (sample, state).

    They begin at `place`, in units of `start_sd` from `start`.
    """
    mean, root, _ = latents.given_start()
    shocks = np.append(random.standard_normal(latents.states.start), place)
    noise = latents.observation.draw(np.zeros(like.observed.shape), random)
    latent, hidden = mean + root @ shocks, np.empty((len(like), latents.size))
    now, begin, end = latents.drives(like)
    system = VaryingSystem(latents)
    cuts, firsts = cuts_of(system, clock, begin, end)
    for rows, way in crossings(system, like.time, clock, substeps):
        _wander(way, cuts, firsts[rows.start :], latent, begin[rows], end[rows], random, hidden[rows])
    weights = np.tile(latents.model.weights, (len(like), 1))
    observed = latents.model.dynamics.observe(np.hstack([hidden @ latents.arguments().T, now, weights]))
    if not (np.abs(observed) < 1e150).all():
        raise NumericalError("the model diverges when it runs free. Check that its equations are stable.")
    observed = np.where(np.isnan(like.observed), np.nan, observed + noise)
    return replace(like, observed=observed), hidden[:, latents.states]


@compiled()
def _wander(
    way: Crossing, cuts: np.ndarray, firsts: np.ndarray, latent: np.ndarray, begin: np.ndarray, end: np.ndarray,
    random: np.random.Generator, out: np.ndarray,
) -> None:  # fmt: skip
    chains, given = len(way.after), np.empty(way.after.shape[1])
    for k in range(len(out)):
        for piece in range(way.pieces):
            for i in range(len(given)):
                given[i] = latent[i] if i < chains else random.standard_normal()
            edges, after = piece_of(way, piece, cuts[firsts[k] : firsts[k + 1]])
            path, states = path_of(way.along, way.noise_nodes, edges, given, begin[k], end[k]), latent[chains:].copy()
            states = integrate(way.rates, len(states), states, path, way.weights, edges, way.duration)[0]
            for i in range(len(latent)):
                latent[i] = dot(given, after[i]) if i < chains else states[i - chains]
        for i in range(len(latent)):
            out[k, i] = latent[i]
