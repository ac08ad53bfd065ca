"""Smoothing and one EM step, beside the faster of hmmlearn's two modes."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np
from hmmlearn.hmm import CategoricalHMM

from benchmarks.harness import Timing, best_time
from pcsim import discrete

SYMBOLS = 12


def peer(hmm: discrete.HMM, implementation: str) -> CategoricalHMM:
    model = CategoricalHMM(len(hmm.states), n_features=SYMBOLS, implementation=implementation, init_params="", n_iter=1)
    model.startprob_, model.transmat_, model.emissionprob_ = (part.copy() for part in hmm.parts)
    return model


def peer_smooth(hmm: discrete.HMM, symbols: np.ndarray, implementation: str) -> np.ndarray:
    return peer(hmm, implementation).predict_proba(symbols[:, None])


def peer_step(hmm: discrete.HMM, symbols: np.ndarray, implementation: str) -> np.ndarray:
    return peer(hmm, implementation).fit(symbols[:, None]).transmat_


def own_step(hmm: discrete.HMM, symbols: np.ndarray) -> np.ndarray:
    """This also scores the new model, a forward pass that the peer does not make."""
    return discrete.fit(hmm, symbols, iterations=1).hmm.transition


def timings() -> Iterator[Timing]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for states, steps in (4, 100_000), (16, 50_000), (64, 10_000):
        hmm = discrete.HMM.random(states, SYMBOLS)
        symbols = hmm.sample(steps).symbols
        for work, own, theirs in (("smoothing", discrete.HMM.smooth, peer_smooth), ("EM step", own_step, peer_step)):
            np.testing.assert_allclose(own(hmm, symbols), theirs(hmm, symbols, "scaling"), atol=1e-9)
            peer_seconds, mode = min(
                (best_time(partial(theirs, hmm, symbols, mode), repeats), mode)
                for mode, repeats in (("scaling", 5), ("log", 1))
            )
            seconds = best_time(partial(own, hmm, symbols))
            yield Timing(
                f"HMM {work}, {states} states, {steps:,} steps", seconds, f"hmmlearn ({mode})", peer_seconds, 2
            )
    hmm = discrete.HMM.random(8, SYMBOLS)
    symbols = hmm.sample(20_000).symbols
    for work, call in ("online pass", discrete.learn_online), ("circuit", discrete.run_circuit):
        yield Timing(f"HMM {work}, 8 states, 20,000 steps", best_time(partial(call, hmm, symbols), 1))


if __name__ == "__main__":
    for timing in timings():
        print(timing)
