"""The shared line search and L-BFGS step, on quadratics."""

import numpy as np
import pytest

from pcsim.support.line_search import backtrack, lbfgs_step


def test_backtracking_finds_a_parabolas_lowest_point_and_passes_over_failures():
    def attempt(length):
        return length, (length - 0.25) ** 2 - 0.25**2

    assert backtrack(attempt, 0.5, 0.1)[1] == pytest.approx(0.25)
    assert backtrack(attempt, 0.5, 0.1, lengths=(1, 0.5, 0.3, 0.2))[1] == 0.3
    assert backtrack(lambda length: (length, np.nan), 0.5, 0.1, shortest=1e-3) is None


def test_conjugate_secants_give_newtons_step():
    hessian, downhill = np.array([[3.0, 1], [1, 2]]), np.array([1.0, -4])
    secants = [(move, hessian @ move) for move in np.linalg.eigh(hessian)[1].T]
    assert lbfgs_step(downhill, secants) == pytest.approx(np.linalg.solve(hessian, downhill))
