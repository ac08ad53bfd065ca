"""Bayesian model reduction: score, search and pool models from a full model's prior and posterior."""

from pcsim.bmr.empirical_bayes import Group, peb
from pcsim.bmr.families import Beta, Categorical, Dirichlet, Gamma, Multinomial
from pcsim.bmr.gaussian import Gaussian, Likelihood
from pcsim.bmr.hypotheses import Comparison, compare
from pcsim.bmr.reduction import Reduction, reduce, savage_dickey
from pcsim.bmr.searching import search
from pcsim.bmr.selection import Models, Selection

__all__ = [
    "Beta",
    "Categorical",
    "Comparison",
    "Dirichlet",
    "Gamma",
    "Gaussian",
    "Group",
    "Likelihood",
    "Models",
    "Multinomial",
    "Reduction",
    "Selection",
    "compare",
    "peb",
    "reduce",
    "savage_dickey",
    "search",
]
