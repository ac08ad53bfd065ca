"""A hierarchy locks on to a song (Friston and Kiebel's birdsong).

The listener has the singer's model but starts far from its state. Errors that ascend to the slow level pull
it into step. In the control they are cut, and it never finds what steers the song.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import lab
from pcsim.plot.style import BLUE, VERMILION

LISTENER = pcsim.load_model("birdsong")
SINGER = LISTENER.updated(
    {"fast.start": [-5, -5, 25], "fast.start_sd": 1, "slow.start": [4, 7, 22], "slow.start_sd": 1}
)
NO_ASCENT = [lab.cut("gain", target=population) for population in ("slow.prediction", "slow.error")]
SETTLED = 32  # samples


def listen(samples=128, seed=0, interventions=()):
    """A song, and what the circuit makes of it."""
    song = pcsim.simulate(SINGER, np.arange(samples), seed=seed)
    return song, pcsim.infer(LISTENER, song, interventions=interventions)


def error(song, heard, variable):
    """A variable's RMS error at each sample."""
    return np.sqrt(((heard.mean[variable].values - song[variable].values) ** 2).mean(1))


def settled_error(song, heard, variable):
    return np.sqrt(np.mean(error(song, heard, variable)[SETTLED:] ** 2))


def main():
    figure, axes = plt.subplots(4, 2, figsize=(11, 8), layout="constrained", sharex=True, sharey="row")
    rows = {"control": "Slow level's\noutput", "fast": "Fast level's\nhidden state", "song": "Song's\namplitude"}
    for column, title, lesions in zip(axes.T, ("Intact", "Ascending errors cut"), ((), NO_ASCENT)):
        song, heard = listen(interventions=lesions)
        control, fast = (settled_error(song, heard, variable) for variable in ("control", "fast"))
        print(f"{title}: from sample {SETTLED}, RMS error {control:.2f} in control, {fast:.2f} in fast states")
        for ax, variable in zip(column, rows):
            mean, reach = heard.mean[variable][:, 0], 1.645 * heard.sd[variable][:, 0]
            ax.plot(song["time"], song[variable][:, 0], color="black", linewidth=3, alpha=0.3, label="singer")
            ax.fill_between(song["time"], mean - reach, mean + reach, color=BLUE, alpha=0.2, linewidth=0)
            ax.plot(song["time"], mean, color=BLUE, linewidth=1.2, label="listener, with its 90% interval")
        peaks = abs(heard.errors["song"]).groupby("time").max(...)
        column[3].plot(peaks["time"], peaks, color=VERMILION, linewidth=1.2)
        column[3].set_xlabel("Time (samples)")
        column[0].set_title(title)
    for ax, label in zip(axes[:, 0], [*rows.values(), "Peak sensory\nerror (s.d.)"]):
        ax.set_ylabel(label)
    axes[0, 0].legend(frameon=False, ncols=2, loc="lower right")
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("birdsong.png", dpi=200)


if __name__ == "__main__":
    main()
