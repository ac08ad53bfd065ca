"""A study of 16 subjects in two groups, pooled from their separate fits (Friston, Parr and Zeidman, §7.3)."""

import matplotlib.pyplot as plt
import numpy as np

from pcsim import bmr
from pcsim.plot.reduction import inclusion, model_probabilities, parameters
from pcsim.plot.style import BLUE, GREY

SUBJECTS, SIZE, TRIALS, BETWEEN_SD = 16, 6, 16, 0.2

rng = np.random.default_rng(0)
design = np.column_stack([np.ones(SUBJECTS), np.repeat([-1, 1], SUBJECTS // 2)])
effects = np.array([[1, -0.7, 0.5, 0, 0, 0], [0, 0.4, 0, 0, -0.4, 0]])
truth = design @ effects + BETWEEN_SD * rng.normal(size=(SUBJECTS, SIZE))

prior, posteriors = bmr.Gaussian(np.zeros(SIZE), 1, names=list("abcdef")), []
for subject in truth:
    regressors = rng.normal(size=(TRIALS, SIZE))
    y = regressors @ subject + rng.normal(size=TRIALS)
    cov = np.linalg.inv(regressors.T @ regressors + np.eye(SIZE))
    posteriors.append(bmr.Gaussian(cov @ regressors.T @ y, cov))

group = bmr.peb(posteriors, prior, design, covariates=["mean", "group"])
best = group.search()
differing = {"none": "", "b": "b", "e": "e", "b and e": "be", "all": "abcdef"}
hypotheses = {
    name: group.prior.without([f"group: {each}" for each in prior.names if each not in differ])
    for name, differ in differing.items()
}
comparison = bmr.compare(group.effects, group.prior, hypotheses)

print(best, comparison, sep="\n\n")
print(f"\nBetween-subject s.d.: {np.sqrt(group.between_cov[0, 0]):.3f} (true {BETWEEN_SD}, expected 0.25)")
figure, panels = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
fits = (("alone", posteriors, GREY, "x"), ("pooled", group.subjects_given(best.average), BLUE, "."))
for name, subjects, colour, marker in fits:
    means = np.array([subject.mean for subject in subjects])
    print(f"RMS error of the subjects' parameters, {name}: {np.sqrt(np.mean((means - truth) ** 2)):.3f}")
    panels[1, 1].plot(truth.ravel(), means.ravel(), marker, color=colour, markersize=5, label=name)
panels[1, 1].axline((0, 0), slope=1, color=GREY, linewidth=0.5)
panels[1, 1].set(xlabel="True parameter", ylabel="Posterior mean")
panels[1, 1].set_title("Subjects", loc="left")
panels[1, 1].legend(frameon=False)
parameters(group, effects, panels[0, 0]).set_title("Group effects", loc="left")
inclusion(best, panels[0, 1]).set_title("Search", loc="left")
model_probabilities(comparison, ax=panels[1, 0]).set_title("Which parameters differ between groups?", loc="left")
figure.savefig("bmr_group.png", dpi=150)
