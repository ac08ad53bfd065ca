"""The table of spectral chains is what its script fits."""

from itertools import islice

import numpy as np
import pytest

from benchmarks.fit_spectra import cost, fitted_rows
from pcsim.model.spectral import _FITS


def test_the_script_fits_the_first_rows_of_the_table():
    # The second row's minimum is flat: moving it by a thousandth changes its cost by 2e-5 of itself.
    for row, tabled in islice(zip(fitted_rows(), _FITS), 2):
        assert row == pytest.approx(tabled, abs=5e-3)
        assert cost(row) == pytest.approx(cost(np.array(tabled)), rel=1e-3)
