"""Parametric empirical Bayes: a linear model across subjects, from their priors and posteriors alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.between_subjects import best_supported, learn_between
from pcsim.bmr.checks import checked_names, label, real_array, refuse
from pcsim.bmr.distribution import shared_names
from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.hierarchy import GroupFit, Hierarchy
from pcsim.bmr.searching import search
from pcsim.bmr.selection import Selection
from pcsim.bmr.support import Support
from pcsim.bmr.tables import Tabulated
from pcsim.errors import InputError, within_memory

MOST_EFFECTS = 5000  # covariates times parameters; their covariance is dense


@dataclass(frozen=True, repr=False, eq=False)
class Group(Tabulated):
    """A group model.

    effects, prior: the group effects' posterior and prior; all parameters of covariate 0 come first.
    between_cov: the covariance of subjects about the group's prediction, (size, size).
    log_precision: the posterior of the learnt log precisions, or None if they were fixed.
    log_bayes_factor: the group model's log evidence less the sum of the subjects' own, in nats.
    widened: whether the evidence replaced the default prior of the log precisions with a broad one.
    """

    effects: Gaussian
    prior: Gaussian
    between_cov: np.ndarray
    log_precision: Gaussian | None
    log_bayes_factor: float
    _fit: GroupFit
    widened: bool = False

    @cached_property
    def subjects(self) -> list[Gaussian]:
        """Each subject's posterior in the light of the whole group."""
        return self.subjects_given(self.effects)

    def subjects_given(self, effects: Gaussian) -> list[Gaussian]:
        """The subjects' posteriors under revised effects: those of a search, or of the level above."""
        shared_names("subjects_given", {"group's effects": self.effects, "argument": effects})
        return self._fit.subjects(effects)

    def search(self, **options: Any) -> Selection[Gaussian]:
        """Prune the group effects, at the learnt between-subject precision. Takes the options of `search`."""
        return search(self.effects, self.prior, **options)

    def title(self) -> str:
        subjects = len(self._fit.hierarchy.design)
        note = "; their spread was learnt under a broad prior, which has more evidence" if self.widened else ""
        return f"Group effects of {subjects} subjects: {self.log_bayes_factor:+.3f} nats over separate fits{note}"

    def columns(self) -> Mapping[str, Any]:
        return self.effects.columns()


@within_memory
def peb(
    posteriors: Gaussian | Iterable[Gaussian | Group],
    prior: Gaussian | Iterable[Gaussian] | None = None,
    design: ArrayLike | None = None,
    *,
    covariates: Iterable[str] | None = None,
    components: str | Sequence = "single",
    between_cov: ArrayLike | None = None,
    effects_prior: Gaussian | None = None,
    log_precision_variance: float | None = None,
) -> Group:
    """Fit θ_i = Σ_c design[i, c] effects_c + noise to subjects that were fitted one by one.

    posteriors: one Gaussian per subject. For a further level give `Group`s, which bring their own priors.
    prior: the prior they were fitted under, or one for each. Its covariance (their mean) is called C below.
    design: (subjects, covariates); by default a column of ones. A DataFrame's columns name the covariates.
    components: which parameters share a learnt log precision γ: "single", "all" (one each), one label per
        parameter, or "fixed" to learn none.
    between_cov: the expected covariance between subjects, by default C / 16. Learning multiplies its
        inverse by e⁻⁸ + e^γ, with prior γ ~ N(0, log_precision_variance).
    log_precision_variance: if left out it is 1/16, unless the broad prior γ ~ N(−ln 16, 4) has more evidence.
        Then that is used, and the result is `widened`.
    effects_prior: by default the effects of covariate c have covariance C / mean(design[:, c]²), and the
        means that come closest to giving every subject the prior's mean.
    """
    subjects, priors = _subjects(posteriors, prior)
    given = {f"posterior of subject {index}": each for index, each in enumerate(subjects)}
    given |= {f"prior of subject {index}": each for index, each in enumerate(priors)}
    names = shared_names("peb", given)
    if not isinstance(subjects[0], Gaussian) or subjects[0].mean.ndim != 1:
        raise InputError("peb: the posteriors are not single Gaussians. Give one bmr.Gaussian per subject.")
    distinct = priors if any(each is not priors[0] for each in priors) else priors[:1]
    pooled = Gaussian.computed(
        np.mean([each.mean for each in distinct], 0), np.mean([each.cov for each in distinct], 0), names
    )
    support, size = Support(pooled), len(pooled.mean)
    if not len(support.free):
        raise InputError("peb: the prior fixes every parameter. Give at least one a positive variance.")

    if covariates is None:
        covariates = getattr(design, "columns", None)
    design = _checked_design(design, len(subjects), size)
    covariates = checked_names(covariates, design.shape[1], "peb: covariates")
    effect_names = tuple(
        f"{label(covariates, (covariate,))}: {parameter}"
        for covariate in range(design.shape[1])
        for parameter in pooled.labels
    )
    effects_prior = _default_effects(pooled, design) if effects_prior is None else effects_prior
    if not isinstance(effects_prior, Gaussian) or effects_prior.mean.shape != (len(effect_names),):
        raise InputError(
            f"peb: effects_prior does not fit. Give a Gaussian over {len(effect_names)} effects, "
            "covariate by covariate."
        )
    effect_names = effects_prior.names or effect_names
    hierarchy = Hierarchy(subjects, distinct, support, design, effects_prior)

    try:
        expected = pooled.cov / 16 if between_cov is None else Gaussian(pooled.mean, between_cov).cov
    except InputError as error:
        raise InputError(f"peb: between_cov: {error}") from None
    members, expected = _components(components, support), hierarchy.matrix(expected)
    if members is None:
        fit = GroupFit(hierarchy, expected)
        log_precision, evidence, widened = None, fit.log_bayes_factor, False
    elif log_precision_variance is None:
        fit, log_precision, evidence, widened = best_supported(hierarchy, expected, members)
    else:
        variance = real_array(log_precision_variance, "peb: log_precision_variance")
        if variance.ndim or variance <= 0:
            raise InputError(f"peb: log_precision_variance is {variance}. Give one positive number.")
        fit, log_precision, evidence, widened = learn_between(hierarchy, expected, members, 0.0, float(variance))
    return Group(
        Gaussian.computed(fit.effects_mean, fit.effects_root @ fit.effects_root.T, effect_names),
        Gaussian.stacked([effects_prior], effects_prior.mean.shape, effect_names),
        hierarchy.basis @ fit.between @ hierarchy.basis.T,
        log_precision,
        evidence,
        fit,
        widened,
    )


def _subjects(posteriors: Any, prior: Any) -> tuple[list[Gaussian], list[Gaussian]]:
    def listed(value: Any, count: int) -> list:
        if isinstance(value, Gaussian):
            return value.blocks(count)
        return list(value) if np.iterable(value) else [value] * count

    subjects = listed(posteriors, 1)
    if not subjects:
        raise InputError("peb: there are no posteriors. Give one per subject.")
    if prior is None:
        if not all(isinstance(each, Group) for each in subjects):
            raise InputError("peb: the prior is missing. Give the prior that the subjects were fitted under.")
        prior = [group.prior for group in subjects]
    priors = listed(prior, len(subjects))
    if len(priors) != len(subjects):
        raise InputError(f"peb: {len(priors)} priors for {len(subjects)} subjects. Give one, or one each.")
    return [each.effects if isinstance(each, Group) else each for each in subjects], priors


def _checked_design(design: ArrayLike | None, subjects: int, size: int) -> np.ndarray:
    matrix = real_array(np.ones(subjects) if design is None else design, "peb: design")
    if matrix.ndim not in (1, 2) or len(matrix) != subjects:
        raise InputError(
            f"peb: design has shape {matrix.shape}, but there are {subjects} subjects. Give one row for each."
        )
    matrix = matrix.reshape(subjects, -1)
    largest = np.abs(matrix).max(0)
    refuse(largest == 0, largest, "peb: every entry of design column ", "Remove that covariate.")
    if matrix.shape[1] * size > MOST_EFFECTS:
        raise InputError(
            f"peb: {matrix.shape[1]} covariates by {size} parameters exceed the limit of {MOST_EFFECTS} "
            "effects. Give the marginal priors and posteriors of fewer parameters."
        )
    return matrix


def _default_effects(prior: Gaussian, design: np.ndarray) -> Gaussian:
    scale = np.sqrt(np.mean(design**2, axis=0))
    constant = (design == design[0]).all(0)
    if constant.any():
        weights = np.eye(len(scale))[constant.argmax()] / design[0, constant.argmax()]
    else:
        weights = np.linalg.lstsq(design / scale, np.ones(len(design)))[0] / scale
    return Gaussian(np.kron(weights, prior.mean), np.kron(np.diag(scale**-2), prior.cov))


def _components(components: str | Sequence, support: Support) -> np.ndarray | None:
    """Which log precision each free parameter has, as a (free parameters, components) matrix."""
    size = len(support.basis)
    if isinstance(components, str) and components == "fixed":
        return None
    named = {"single": np.zeros(size), "all": np.arange(size)}
    labels = np.asarray(named.get(components, ()) if isinstance(components, str) else components)
    if labels.shape != (size,):
        raise InputError(f'peb: components is {components!r}. Give "single", "all", "fixed" or {size} labels.')
    return 1.0 * (labels[support.free, None] == np.unique(labels))
