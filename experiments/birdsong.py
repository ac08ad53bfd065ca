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
    {"fast.start": [-5, -5, 25], "fast.start_sd": 1, "slow.start": [8, 9, 28], "slow.start_sd": 1}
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
    song, heard = listen()
    runs = {"intact": (heard, BLUE), "ascent cut": (listen(interventions=NO_ASCENT)[1], VERMILION)}
    figure, axes = plt.subplots(3, 2, figsize=(11, 7), layout="constrained")
    for ax, variable, channel, label in zip(
        axes[:, 0],
        ("control", "fast", "song"),
        (0, 0, 1),
        ("Slow level:\ncontrol parameter", "Fast level:\nhidden state", "Senses:\nfrequency"),
    ):
        time, mean, sd = song["time"], heard.mean[variable][:, channel], heard.sd[variable][:, channel]
        ax.plot(time, song[variable][:, channel], color="black", linewidth=2.5, alpha=0.3, label="singer")
        ax.fill_between(time, mean - 1.645 * sd, mean + 1.645 * sd, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(time, mean, color=BLUE, linewidth=1.2, label="listener, 90%")
        ax.set(xlabel="Time (samples)", ylabel=label)
    axes[0, 0].legend(frameon=False, ncols=2)

    print(f"RMS error from sample {SETTLED}")
    for ax, variable in zip(axes[:, 1], ("control", "fast")):
        for name, (result, colour) in runs.items():
            print(f"  {variable:8}{name:11}{settled_error(song, result, variable):7.2f}")
            ax.semilogy(error(song, result, variable), color=colour, linewidth=1.2, label=name)
        ax.set(xlabel="Time (samples)", ylabel=f"RMS error of {variable}")
    axes[0, 1].legend(frameon=False, ncols=2, loc="lower left")
    pcsim.plot.errors(heard, "song", samples=slice(SETTLED), ax=axes[2, 1])
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("birdsong.png", dpi=200)


if __name__ == "__main__":
    main()
