"""Hidden Markov models: exact and variational inference, learning, sleep and a circuit."""

from pcsim.discrete.arrays import Parts
from pcsim.discrete.circuit import CircuitRun, build_circuit, run_circuit
from pcsim.discrete.dirichlet import DirichletEstimate, fit_dirichlet
from pcsim.discrete.factors import Factorised, Forward, Pairwise, Reversed, elbo
from pcsim.discrete.families import FAMILIES, Approximation, compare_families, infer, total_variation
from pcsim.discrete.hmm import HMM, Draw
from pcsim.discrete.jobs import FamilyComparison, Learning, compare, learn
from pcsim.discrete.laplace import GaussianEstimate, evidence_gradient, fit_gaussian
from pcsim.discrete.logits import Layout
from pcsim.discrete.model_file import HMMFile, load_hmm
from pcsim.discrete.observations import Soft
from pcsim.discrete.online import OnlineEstimate, learn_online
from pcsim.discrete.point import PointEstimate, find_start, fit
from pcsim.discrete.pruning import SleptEstimate, sleep

__all__ = [
    "Approximation",
    "CircuitRun",
    "DirichletEstimate",
    "Draw",
    "FAMILIES",
    "Factorised",
    "FamilyComparison",
    "Forward",
    "GaussianEstimate",
    "HMM",
    "HMMFile",
    "Layout",
    "Learning",
    "OnlineEstimate",
    "Pairwise",
    "Parts",
    "PointEstimate",
    "Reversed",
    "SleptEstimate",
    "Soft",
    "build_circuit",
    "compare",
    "compare_families",
    "elbo",
    "evidence_gradient",
    "find_start",
    "fit",
    "fit_dirichlet",
    "fit_gaussian",
    "infer",
    "learn",
    "learn_online",
    "load_hmm",
    "run_circuit",
    "sleep",
    "total_variation",
]
