"""Bad input gets an error that names its cause, and good input is left alone."""

import numpy as np
import pytest

import pcsim
from pcsim.bmr import (
    Beta,
    Categorical,
    Dirichlet,
    Gamma,
    Gaussian,
    Likelihood,
    Multinomial,
    compare,
    peb,
    reduce,
    search,
)

PRIOR, POSTERIOR = Gaussian([0, 0], 1, names=["gain", "decay"]), Gaussian([1, 0], 0.1)
BROAD, FIXED, TIED = Gaussian([0, 0], [0.5, 4]), Gaussian([0, 0], [1, 0]), Gaussian([0, 0], np.ones((2, 2)))
FLAT = Dirichlet([1, 1])

CASES = {
    "not symmetric": lambda: Gaussian([0, 0], [[1, 0.5], [0.2, 1]]),
    r"not symmetric: entry \[0, 1\] is 5e-21": lambda: Gaussian([0, 0], [[1e-40, 5e-21], [0, 1]]),
    "not positive semi-definite: its corr": lambda: Gaussian([0, 0], [[1e-30, 2e-15], [2e-15, 1]]),
    r"not positive semi-definite: variance\[1\]": lambda: Gaussian([0, 0], np.diag([1, -1e-30])),
    "parameter 0 has variance 0": lambda: Gaussian([0, 0], [[0, 0.1], [0.1, 1]]),
    r"cov has shape \(3, 3\)": lambda: Gaussian([0, 0], np.eye(3)),
    r"mean\[1\] is nan": lambda: Gaussian([0, np.nan], 1),
    "not an array of real": lambda: Gaussian([[0], [1, 2]], 1),
    "is empty": lambda: Gaussian([], 1),
    "all distinct": lambda: Gaussian([0, 0], 1, names=["a", "a"]),
    r"counts\[1\] is -1": lambda: Dirichlet([1, -1]),
    "the sum is 0": lambda: Beta(0, 0),
    "rate is 0": lambda: Gamma(1, 0),
    "sum of p is 1.1": lambda: Categorical([0.5, 0.6]),
    "whole number": lambda: Multinomial(2.5, [0.5, 0.5]),
    "differ in n": lambda: reduce(*(Multinomial(n, [0.5, 0.5]) for n in (2, 2, 3))),
    "one family": lambda: reduce(POSTERIOR, PRIOR, FLAT),
    "is a ndarray": lambda: reduce(POSTERIOR, PRIOR, np.eye(2)),
    r"reduced prior has shape \(1,\)": lambda: reduce(POSTERIOR, PRIOR, Gaussian(0, 1)),
    "other parameter names": lambda: reduce(POSTERIOR, PRIOR, Gaussian([0, 0], 1, PRIOR.names[::-1])),
    "improper.*decay": lambda: reduce(BROAD, PRIOR, Gaussian([0, 0], 100)),
    r"improper: parameter \[0\]": lambda: reduce(Dirichlet([0.5, 3]), FLAT, Dirichlet([0.2, 1])),
    "improper: parameter rate": lambda: reduce(Gamma(2, 1), Gamma(1, 3), Gamma(1, 1)),
    "improper: the data rule out": lambda: reduce(*map(Categorical, ([1, 0], [0.5, 0.5], [0, 1]))),
    "reduced prior moves parameter decay": lambda: reduce(FIXED, FIXED, PRIOR),
    "posterior moves parameter": lambda: reduce(POSTERIOR, TIED, TIED),
    "has no density": lambda: reduce(FIXED, PRIOR, FIXED),
    "full prior rules out": lambda: reduce(Dirichlet([0, 3]), Dirichlet([0, 1]), FLAT),
    "no parameter 'speed'": lambda: search(POSTERIOR, PRIOR, protect=["speed"]),
    "no parameter 2": lambda: PRIOR.without([2]),
    "make it boolean": lambda: search(POSTERIOR, PRIOR, protect=[1, 1]),
    "in two groups": lambda: search(POSTERIOR, PRIOR, groups=[[0, 1], [1]]),
    "inclusion_rate is 1": lambda: search(POSTERIOR, PRIOR, inclusion_rate=1),
    "from 0 to 20": lambda: search(*[Gaussian(np.zeros(40), 1)] * 2, doubtful=40),
    "ties parameters": lambda: search(TIED, TIED),
    "singular covariance": lambda: search(TIED, PRIOR),
    "fix parameter decay alike": lambda: search(FIXED, PRIOR),
    "block 0 is improper": lambda: search(Likelihood(-2 * np.eye(2), [0, 0]), PRIOR),
    "no switches": lambda: search(Beta(2, 2), Beta(1, 1)),
    "well below the rate": lambda: search(Dirichlet([51, 51]), FLAT, inclusion_rate=0.01, seen=np.inf),
    "seen is 0": lambda: search(FLAT, FLAT, seen=0),
    "whole count": lambda: search(POSTERIOR, PRIOR).models(2.5),
    "Give 2, all distinct": lambda: Gaussian([0, 0], 1, names=2),
    "less prior counts": lambda: search(FLAT, Dirichlet([2, 2])),
    "hypothesis 'odd'": lambda: compare(POSTERIOR, PRIOR, {"odd": FLAT}),
    "every hypothesis": lambda: compare(Dirichlet([2, 2]), FLAT, {"never": Dirichlet([0, 1])}),
    "there are 2 subjects": lambda: peb([POSTERIOR] * 2, PRIOR, np.ones((3, 1))),
    "design column": lambda: peb([POSTERIOR] * 2, PRIOR, [[1, 0], [1, 0]]),
    "subject 1 has shape": lambda: peb([POSTERIOR, Gaussian(0, 1)], PRIOR),
    "subject 1 is improper": lambda: peb([POSTERIOR, BROAD], PRIOR, between_cov=9),
    "prior is missing": lambda: peb([POSTERIOR]),
    "between_cov.*not symmetric": lambda: peb([POSTERIOR], PRIOR, between_cov=[[1, 1], [0, 1]]),
    "components is 'each'": lambda: peb([POSTERIOR], PRIOR, components="each"),
    "exceed the limit": lambda: peb([POSTERIOR], PRIOR, np.ones((1, 3000))),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_error_names_its_cause(cause):
    with pytest.raises(pcsim.InputError, match=cause):
        CASES[cause]()


def test_an_answer_lost_to_rounding_is_refused():
    narrow = 1e-15  # the prior's variance, against an observation of 1 with variance 1
    posterior = Gaussian(narrow / (1 + narrow), narrow / (1 + narrow))
    with pytest.raises(pcsim.NumericalError, match="far outside"):
        reduce(posterior, Gaussian(0, narrow), Gaussian(0, 100))


def test_arguments_are_left_alone_and_not_shared():
    mean, cov = np.array([1.0, 0]), np.array([[0.2, 0.1], [0.1 + 1e-12, 0.2]])
    before = cov.copy()
    posterior = Gaussian(mean, cov)
    first = search(posterior, PRIOR).log_bayes_factor
    mean[0] = 9
    assert (cov == before).all() and cov.flags.writeable
    assert search(posterior, PRIOR).log_bayes_factor == first
