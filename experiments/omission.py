"""A song cut to silence evokes errors at both levels; samples marked missing evoke none.

Silence is observed, and contradicts the song that the hierarchy expects. A missing sample says nothing.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import lab

LISTENER = pcsim.load_model("birdsong")
SINGER = LISTENER.updated(
    {"fast.start": [-5, -5, 25], "fast.start_sd": 1, "slow.start": [8, 9, 28], "slow.start_sd": 1}
)
CONDITIONS = {"intact": lambda song, *_, **__: song, "silence": lab.omit, "missing": lab.drop}
WINDOW = (-1000, 3000)  # ms of neural time; each sample takes 200


def listen(cuts, **solver):
    """Each condition of a new song for each of these times. All are trials of one circuit."""
    trials, events = [], []
    for seed, cut in enumerate(cuts):
        song = pcsim.simulate(SINGER, np.arange(cut + 15), seed=seed)
        for condition, alter in CONDITIONS.items():
            events.append({"trial": len(trials), "time": cut, "condition": condition})
            trials.append(alter(song, "song", start=cut))
    return pcsim.infer(LISTENER, trials, **solver), events


def peaks(heard, events, population, **signal):
    """By condition, each song's largest response after the cut."""
    epochs = abs(lab.epochs(heard, population, events, (0, WINDOW[1]), **signal))
    return dict(zip(CONDITIONS, np.reshape(epochs.max(epochs.dims[1:]).values, (-1, len(CONDITIONS))).T))


def main():
    runs = {"rate": listen([32, 37, 42, 47, 52]), "spiking": listen([32], solver="spiking")}
    panels = [
        ("Senses", "rate", "song.error"),
        ("Fast level", "rate", "fast.error"),
        ("Slow level", "rate", "slow.error"),
        ("Senses, in spiking neurons", "spiking", "song.error"),
    ]
    figure, axes = plt.subplots(2, 2, figsize=(11, 6.5), layout="constrained")
    for ax, (title, solver, population) in zip(axes.flat, panels):
        (heard, events), spiking = runs[solver], solver == "spiking"
        signal = {"signal": "spikes", "bin_ms": 200} if spiking else {"signal": "units"}
        peak = peaks(heard, events, population, **signal)
        print(
            f"{title:27} mean peak ({'Hz' if spiking else 's.d.'})",
            *(f"{name} {peak[name].mean():.2f}," for name in CONDITIONS),
            f"least silence / intact {min(peak['silence'] / peak['intact']):.1f}",
        )
        epochs = lab.epochs(heard, population, events, WINDOW, signal="spikes" if spiking else "rms", bin_ms=200)
        pcsim.plot.evoked(lab.average(epochs).sel(condition=list(CONDITIONS)), ax=ax)
        ax.axvline(0, color="black", linewidth=0.6, linestyle=":")
        ax.set_title(title, loc="left", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("omission.png", dpi=200)


if __name__ == "__main__":
    main()
