"""Bayesian model reduction: score, search and pool models from a full model's prior and posterior."""

from pcsim.bmr.families import Beta, Categorical, Dirichlet, Gamma, Multinomial
from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.likelihood import Likelihood
from pcsim.bmr.reduction import Reduction, reduce, savage_dickey
from pcsim.bmr.searching import search
from pcsim.bmr.selection import Models, Selection

__all__ = [
    "Beta",
    "Categorical",
    "Dirichlet",
    "Gamma",
    "Gaussian",
    "Likelihood",
    "Models",
    "Multinomial",
    "Reduction",
    "Selection",
    "reduce",
    "savage_dickey",
    "search",
]
