"""Light components that large errors call up. The next sample keeps them only if it prefers them."""

import math

import numpy as np

from pcsim.gaussian.mixture.components import Mixture, merged

_DEAF_WEIGHT, _DEAF_COMPONENTS = 1e-3, 4  # little enough to leave a true posterior as it is
_WIDER = ((3.0, 0.1), (math.inf, 0.01))  # times the belief's s.d., with the weight of each: astray, and quite lost


def deaf(prior: Mixture, focus: np.ndarray) -> Mixture:
    """The belief if the sample was an outlier."""
    rival = merged(prior, focus, _DEAF_COMPONENTS, 0.01)[0]  # coarsely, since it lives for one sample
    return rival._replace(weight=_DEAF_WEIGHT * rival.weight)


def wider(belief: Mixture, focus: np.ndarray, states: slice, reach: np.ndarray) -> list[Mixture]:
    """The belief if it is surer than it should be. No state's s.d. grows by more than its `reach`."""
    whole, rivals = merged(belief, focus, 1, math.inf)[0], []
    sd = np.linalg.norm(whole.root[0, states], axis=1)
    for factor, weight in _WIDER:
        extra = np.zeros(whole.root.shape)
        extra[0, states, states] = np.diag(np.minimum(factor * (sd + 1e-300), reach))
        wide = whole._replace(root=np.concatenate([whole.root, extra], axis=2))
        rivals.append(merged(wide, focus, 1, math.inf)[0]._replace(weight=np.array([weight])))
    return rivals


def together(belief: Mixture, rivals: list[Mixture]) -> Mixture:
    """The rivals take the first component's origin."""
    whole = Mixture(*map(np.concatenate, zip(belief, *rivals)))
    whole.origin[len(belief.weight) :] = belief.origin[0]
    return whole._replace(weight=whole.weight / whole.weight.sum())
