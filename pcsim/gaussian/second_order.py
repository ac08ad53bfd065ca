"""What a curved flow does to a spread of beliefs, beyond moving its centre and stretching it.

It shifts the mean by ½ f″ times the covariance, and scatters it about the straight prediction. Both are read
from paths a little way out on either side, along each direction in which the states or their noises vary.
"""

import numpy as np

from pcsim._kernels import add_scaled, cut, dot, narrow, paste, product
from pcsim.discretisation.bundles import integrate_bundle
from pcsim.discretisation.grids import lay_out
from pcsim.discretisation.transition import FixedTransition
from pcsim.support.compiling import compiled

_REACH = 3**0.5  # s.d., at which three points match a Gaussian's fourth moment
HALVINGS = 12  # of a reach that leaves the equations' domain, before its direction is given up
# An error that noise does not renew is bent the same way at many samples, so its scatter adds up faster than
# independent noise would. It counts up to `_LASTING` times where noise gives under `_RENEWED` of the variance.
_LASTING, _RENEWED = 16.0, 0.02
_TINY = 1e-300


@compiled(error_model="numpy")
def orthonormalise(rows: np.ndarray, width: int) -> None:
    """In order and in place, by their first `width` columns. A row that adds no direction becomes 0."""
    for i in range(len(rows)):
        whole = dot(rows[i, :width], rows[i])
        for j in range(i):
            add_scaled(rows[i], -dot(rows[i, :width], rows[j]), rows[j])
        left = dot(rows[i, :width], rows[i])
        scale = 1 / np.sqrt(left) if left > 1e-20 * whole else 0.0
        for k in range(rows.shape[1]):
            rows[i, k] *= scale


@compiled(error_model="numpy")
def _either_side(
    way: FixedTransition, edges: np.ndarray, mean: np.ndarray, path: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the states end (state, direction × 2) from ± `offsets` in [latents, draws], and each pair's reach.

    A pair that leaves the equations' domain is drawn in.
    """
    size, chains, count = len(mean), len(way.after), offsets.shape[1]
    noises, given = len(way.along) // way.noise_nodes, np.empty((way.along.shape[1], count))
    paste(given, 0, 0, offsets[:chains])
    paste(given, chains, 0, offsets[size:])
    wobble = product(way.along, given).reshape(way.noise_nodes, noises * count)
    if len(wobble) < len(path):
        wobble = lay_out(wobble, edges, mean[:0], mean[:0])
    drives = cut(path, 0, noises, len(path), path.shape[1] - noises)
    states, along = np.empty((size - chains, 2 * count)), np.empty((len(path) * noises, 2 * count))
    reach = np.full(count, _REACH)
    for _ in range(HALVINGS):
        for k in range(2 * count):
            step = reach[k // 2] * (1 - 2 * (k % 2))
            for i in range(len(states)):
                states[i, k] = mean[chains + i] + step * offsets[chains + i, k // 2]
            for node in range(len(path)):
                for i in range(noises):
                    along[node * noises + i, k] = path[node, i] + step * wobble[node, i * count + k // 2]
        ends, inside = integrate_bundle(way.rates, states, along, drives, way.weights, edges, way.duration), True
        for j in range(count):
            for i in range(len(ends)):
                if not abs(ends[i, 2 * j]) + abs(ends[i, 2 * j + 1]) < 1e100:
                    reach[j], inside = reach[j] / 2, False
                    break
        if inside:
            break
    return ends, reach


@compiled(error_model="numpy")
def predict_second_order(
    way: FixedTransition, edges: np.ndarray, mean: np.ndarray, root: np.ndarray, path: np.ndarray,
    prior: np.ndarray, matrix: np.ndarray, noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The shift of the latents' mean from `prior`, and their root, after a piece of an interval.

    `mean` and `root` are the belief before it, and the rest is what `piece_of` and `cross` make of that.
    """
    size, chains, draws = len(mean), len(way.after), noise.shape[1]
    states, shocks = size - chains, size + draws
    count = states + len(way.modes)
    # Directions among the standard normals behind `root` and the draws.
    ways = np.zeros((count, shocks))
    paste(ways, 0, 0, root[chains:])
    paste(ways, states, 0, product(cut(way.modes, 0, 0, count - states, chains), root))
    paste(ways, states, size, cut(way.modes, 0, chains, count - states, draws))
    orthonormalise(ways, shocks)
    offsets = cut(ways.T, 0, 0, shocks, count)
    paste(offsets, 0, 0, product(root, offsets))
    ends, reach = _either_side(way, edges, mean, path, offsets)

    wide, shift = np.zeros((size, shocks + count)), np.zeros(size)
    paste(wide, 0, 0, product(matrix, root))
    paste(wide, 0, size, noise)
    variance, renewed, straight = np.empty(states), np.empty(states), np.empty((states, count))
    for i in range(states):
        row = chains + i
        variance[i] = dot(wide[row], wide[row]) + _TINY
        renewed[i] = (dot(noise[row], noise[row]) + dot(matrix[row, :chains], matrix[row])) / variance[i]
        for j in range(count):
            straight[i, j] = dot(ways[j], wide[row])
    for j in range(count):
        if dot(ways[j], ways[j]) == 0 or reach[j] * 2**HALVINGS <= _REACH:
            continue
        strain, renewal = _TINY, 0.0
        for i in range(states):
            row, up, down = chains + i, ends[i, 2 * j], ends[i, 2 * j + 1]
            curve = (up + down - 2 * prior[row]) / _REACH**2
            # Far beyond a state's own spread, three points say nothing of the shape, and would feed on themselves.
            tame = 1 / np.sqrt(1 + curve**2 / (variance[i] + way.start_sd[i] ** 2))
            curve *= tame
            shift[row] += 0.5 * curve * (1.0 if j < states else way.shares[j - states])
            add_scaled(wide[row, :shocks], tame * ((up - down) / (2 * reach[j]) - straight[i, j]), ways[j])
            wide[row, shocks + j] = curve
            strain += curve**2 / variance[i]
            renewal += curve**2 / variance[i] * renewed[i]
        lasting = 1 + (_LASTING - 1) / (1 + (renewal / strain / _RENEWED) ** 2 + _LASTING * strain)
        for i in range(states):
            wide[chains + i, shocks + j] *= np.sqrt(0.5 * lasting)
    return shift, narrow(wide)
