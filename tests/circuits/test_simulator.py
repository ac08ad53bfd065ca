"""One simulator gives the same answer by sample and by block, on either engine."""

import numpy as np
import pytest

import pcsim
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Clock
from pcsim.run.simulator import Simulator
from pcsim.schemes.registry import SCHEMES


@pytest.mark.parametrize("engine", ["native", "brian2"])
@pytest.mark.parametrize("scheme", ["sampled", "continuous"])
@pytest.mark.parametrize("motion", ["-0.3 * x", "-sin(x)"])
def test_samples_and_blocks_agree(motion, scheme, engine):
    variables = {"x": {"noise": 0.5, "start_sd": 1}, "y": {"columns": ["y"], "noise": 0.3}}
    model = pcsim.Model(equations=f"dx/dt = {motion}\ny = x", dt=0.2, variables=variables)
    data = pcsim.simulate(model, 5)
    [trial], whole = as_trials(model, data), pcsim.infer(model, data, scheme=scheme, lookahead=1)
    simulator, lengths = Simulator(SCHEMES[scheme](model, trial, 1), engine), Clock(trial.time).lengths
    blocks = [slice(0, 1), slice(1, 2), slice(2, 4), slice(4, 5)]
    parts = [simulator.step(trial.part(rows), lengths[rows], last=rows is blocks[-1]) for rows in blocks]
    for name in ("mean", "sd"):
        joined = np.concatenate([getattr(part, name)[:, 0] for part in parts if part.mean.size])
        np.testing.assert_allclose(joined[-5:], getattr(whole, name)["x"][:, 0], atol=1e-9)
