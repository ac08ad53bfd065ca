"""Nonlinear models with data whose hidden truth is known."""

import json
from pathlib import Path

import numpy as np

import pcsim

GOLDEN = Path(__file__).parents[3] / "shared" / "golden"


def golden_case(name, folder=GOLDEN):
    """The shipped "lorenz", "double_well" or "birdsong", SPM's data for it, and the truth (time, channel)."""
    case = json.loads((folder / f"dem_{name}.json").read_text())
    y, x, v = (np.transpose(array) for array in (case["inputs"]["y"], case["truth"]["x"], case["truth"]["v"]))
    truth = {
        "lorenz": {"x": x},
        "double_well": {"x": x, "v": v},
        "birdsong": {"fast": x[:, :3], "slow": x[:, 3:], "control": v},
    }[name]
    model = pcsim.load_model(name)
    return model, {"time": np.arange(1.0, len(y) + 1), model.having("output")[0].name: y}, truth


def song(seed, samples=128):
    """The birdsong model and a song that starts near the attractors, far from the model's own start."""
    model = pcsim.load_model("birdsong")
    start = {"fast.start": [0, 0, 25], "fast.start_sd": 4, "slow.start": [0, 0, 29], "slow.start_sd": 4}
    return model, pcsim.simulate(model.updated(start), np.arange(1.0, samples + 1), seed=seed)


def swing(seed, samples=128):
    """The pendulum, and a swing that starts from a draw of its prior."""
    model = pcsim.load_model("pendulum")
    return model, pcsim.simulate(model, 0.1 * np.arange(samples), seed=seed)


def three_levels(seed, samples=128):
    """A slow drift sets an oscillator's rate; that oscillator pushes a Van der Pol one, which is seen."""
    model = pcsim.Model(
        equations="""
        ddrift/dt = -drift / 60
        rate = 0.15 + 0.06 * tanh(drift)
        dmiddle/dt = rate * [middle[1], -middle[0]] + 0.05 * (1 - sum(middle^2)) * middle
        push = 0.2 * middle[0]
        dlow/dt = 0.5 * [low[1], 0.5 * (1 - low[0]^2) * low[1] - low[0]] + [0, push]
        y = [low[0], 2 * tanh(low[1] / 2)]
        """,
        time="t",
        smoothness=0.5,
        variables={
            "low": {"size": 2, "noise": 0.02, "start": 0, "start_sd": 1.5},
            "middle": {"size": 2, "noise": 0.02, "start": 0, "start_sd": 1},
            "drift": {"noise": 0.1, "start": 0, "start_sd": 1},
            "rate": {"noise": 0.005},
            "push": {"noise": 0.01},
            "y": {"columns": ["y1", "y2"], "noise": 0.1},
        },
    )
    return model, pcsim.simulate(model, np.arange(1.0, samples + 1), seed=seed)


FORGETTING = (0, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4)  # per sample


def extended_kalman(model, data, lookahead=0, forgetting=FORGETTING, substeps=8):
    """Means and s.d.s by name, each (forgetting rate, time, channel), from a textbook extended Kalman filter.

    It takes every noise as white with the same power at low frequencies, and adds `forgetting` times the
    covariance to the states' noise. Look-ahead is by keeping copies of earlier states. Only the equations
    and their slopes come from pcsim. It needs regular samples, none missing, and no known inputs.
    """
    dynamics, time, rates = model.dynamics, np.asarray(data["time"]), np.atleast_1d(forgetting)
    y = np.column_stack([data[output.name] for output in model.having("output")])
    interval, size, noises = time[1] - time[0], dynamics.parts["states"].stop, dynamics.parts["noises"]
    power, spread = [], []
    for v in model.having("state", "cause", "output"):
        variance, lags = (v.mixing**2).sum(1), interval * np.arange(-500, 501)
        if v.role == "output":
            scale = np.exp(-((lags / v.smoothness) ** 2) / 4).sum() if v.smoothness else 1
        else:
            scale = 2 * np.sqrt(np.pi) * v.smoothness or (1 if v.role == "state" else interval)
        power.append(variance * scale)
        spread.append(variance)
    power, spread = np.concatenate(power), np.concatenate(spread)

    def at(function, x, t):
        value, slope = function.linearise(np.hstack([x, np.tile([*0 * power, t], (len(x), 1))]))
        return value, slope[..., :size], slope[..., noises]

    def change(t, x, transition, added):
        flow, slope, driven = at(dynamics.flow, x, t)
        slope = slope + rates[:, None, None] / (2 * interval) * np.eye(size)
        return flow, slope @ transition, slope @ added + added @ slope.mT + driven * power @ driven.mT

    def advance(t, x):
        now, h = ([x, np.tile(np.eye(size), (len(x), 1, 1)), np.zeros((len(x), size, size))], interval / substeps)
        for start in t + h * np.arange(substeps):
            k = [change(start, *now)]
            for part in (0.5, 0.5, 1):
                k.append(change(start + part * h, *(a + part * h * b for a, b in zip(now, k[-1]))))
            now = [a + h * (b + 2 * c + 2 * d + e) / 6 for a, b, c, d, e in zip(now, *k)]
        return now

    start = np.concatenate(
        [(v.start * np.ones(v.size), v.start_sd * np.ones(v.size)) for v in model.having("state")], 1
    )
    copies = lookahead + 1
    mean = np.tile(start[0], (len(rates), copies))
    cov = np.tile(np.diag(start[1] ** 2), (len(rates), copies, copies))
    means, sds = np.empty((2, len(rates), len(y), len(power)))
    older = np.r_[:size, : size * lookahead]
    for n, t in enumerate(time):
        if n:
            x, transition, added = advance(time[n - 1], mean[:, :size])
            mean, cov = mean[:, older], cov[:, older][:, :, older]
            mean[:, :size] = x
            # Forgetting is added noise, so it must not strengthen the state's tie to its earlier copies.
            own = transition @ cov[:, :size, :size] @ transition.mT + added
            cov[:, :size] = np.exp(-rates / 2)[:, None, None] * transition @ cov[:, :size]
            cov[:, :, :size] = cov[:, :size].mT.copy()
            cov[:, :size, :size] = own
        expected, slope, sensed = at(dynamics.observe, mean[:, :size], t)
        shared = cov[:, :, :size] @ slope.mT
        total = slope @ shared[:, :size] + sensed * power @ sensed.mT
        broken = ~(np.abs(total).max((1, 2)) < 1e12)
        total[broken], mean[broken] = np.eye(y.shape[1]), np.nan
        gain = np.linalg.solve(total, shared.mT).mT
        mean = mean + (gain @ (y[n] - expected)[..., None])[..., 0]
        cov = cov - gain @ shared.mT
        cov = (cov + cov.mT) / 2
        for lag in range(min(copies, n + 1)):
            block = slice(lag * size, (lag + 1) * size)
            means[:, n - lag], slope, own = at(dynamics.readout, mean[:, block], time[n - lag])
            sds[:, n - lag] = np.sqrt(np.abs((slope @ cov[:, block, block] * slope).sum(2) + own**2 @ spread))
    return tuple({name: both[..., span] for name, span in dynamics.reported.items()} for both in (means, sds))


def tuned_kalman(cases, names, lookahead=0, first=32):
    """By name, the filter's least median RMSE over (model, data) `cases`, and that forgetting rate."""
    with np.errstate(all="ignore"):
        runs = [(extended_kalman(model, data, lookahead)[0], data) for model, data in cases]
        best = {}
        for name in names:
            errors = [
                np.sqrt(((mean[name] - np.asarray(data[name]))[:, first:] ** 2).mean((1, 2))) for mean, data in runs
            ]
            medians = np.median(np.nan_to_num(errors, nan=np.inf), 0)
            best[name] = float(medians.min()), FORGETTING[medians.argmin()]
    return best
