"""The tables and pages of `pcsim compare` and `pcsim learn` for a hidden Markov model."""

from matplotlib.figure import Figure

from pcsim import plot
from pcsim.discrete.hmm import HMM
from pcsim.discrete.jobs import FamilyComparison, Learning
from pcsim.discrete.model_file import HMMFile
from pcsim.plot.panels import grid
from pcsim.plot.style import plain, sheet
from pcsim.report.page import LISTED_ROWS, Page, Picture, TextTable

DRAWN_STEPS = 60  # few enough to tell the steps apart
DRAWN_STATES = 4  # a panel each, on about one screen


def families_table(comparison: FamilyComparison) -> TextTable:
    return TextTable.of(comparison.families.round(6).reset_index())


def methods_table(learning: Learning) -> TextTable:
    return TextTable.of(learning.methods.reset_index())


def families_page(title: str, source: str, model: HMMFile, comparison: FamilyComparison) -> Page:
    steps = len(comparison.beliefs["smoothing"])
    page = Page(
        f"{title}: variational families beside exact inference", [model.description, f"{steps:,} steps, {source}."]
    )
    gaps = plot.family_gaps(comparison.families, sheet((9, 2.2)))
    page.sections["Summary"] = [
        families_table(comparison),
        "The gap is the log evidence less the ELBO, in nats. Probability weighs the families by their ELBOs. "
        "Max distance is the largest total variation between a marginal and the exact one of its reference.",
        Picture(gaps, "How far each family's bound lies below the log evidence."),
    ]
    states = model.hmm.states[:DRAWN_STATES]
    beliefs = grid(len(states), 1, Figure())[:, 0]
    shown = {name: belief[:DRAWN_STEPS] for name, belief in comparison.beliefs.items()}
    for state, ax in enumerate(beliefs):
        plot.state_probability(shown, state, ax=ax).set_ylabel(f"P({plain(states[state])})")
        ax.label_outer()
        if state and (legend := ax.get_legend()):
            legend.remove()
    extent = f" Shown: the first {DRAWN_STEPS} steps." if steps > DRAWN_STEPS else ""
    page.sections["Beliefs"] = [Picture(beliefs, "The probability of each state." + extent)]
    page.sections["Model"] = [_matrices(model.hmm, "The model's probabilities.")]
    return page


def learning_page(title: str, source: str, start: HMMFile, learning: Learning) -> Page:
    page = Page(f"{title}: learning", [start.description, f"Symbols {source}. Scores are in nats."])
    page.sections["Summary"] = [methods_table(learning)]
    page.sections["Model"] = [
        _matrices(start.hmm, "Before learning."),
        _matrices(learning.model.hmm, "After learning. A grey entry is exactly zero."),
    ]
    for heading, frame in {"Parameters": learning.parameters, "Decisions in sleep": learning.decisions}.items():
        if frame is not None and len(frame):
            notes = [f"The first {LISTED_ROWS} of {len(frame):,}."] * (len(frame) > LISTED_ROWS)
            page.sections[heading] = [TextTable.of(frame, 3, digits=4), *notes]
    return page


def _matrices(hmm: HMM, caption: str) -> Picture:
    left, right = sheet((9, 3), 1, 2)
    return Picture([plot.hmm_matrix(hmm, "transition", left), plot.hmm_matrix(hmm, "emission", right)], caption)
