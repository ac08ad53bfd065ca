"""The dense oracle's models and data in pcsim's terms."""

import numpy as np

import pcsim


def as_model(A, B, C, state_sd, cause_sd, obs_sd, smoothness):
    return pcsim.Model(
        equations="dx/dt = A @ x + B @ v\nv = 0\ny = C @ x",
        dt=1,
        smoothness=smoothness,
        variables={
            "x": {"size": len(A), "noise": state_sd, "start": 0, "start_sd": 0},
            "v": {"size": np.shape(B)[1], "noise": cause_sd},
            "y": {"columns": [f"y{k}" for k in range(len(C))], "noise": obs_sd},
        },
        parameters={"A": A, "B": B, "C": C},
    )


def as_data(y):
    """The oracle's states are 0 one bin before its first row."""
    return {"y": np.vstack([np.full(y.shape[1], np.nan), y])}
