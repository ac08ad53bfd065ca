"""The roving oddball: repetition suppression, and a mismatch response that grows with deviance and standards.

The circuit learns each tone's spectrum in its synapses, in rates and then in spikes. Both effects come from
forgetting: a listener who keeps every tone predicts their average, and shows neither.
"""

import matplotlib.pyplot as plt

import pcsim
from pcsim import lab
from pcsim.plot.style import BLUE, GREY

LEARNER = pcsim.load_model("oddball")
ENVELOPE = [0, 0.5, 1, 0.5, 0, 0]  # each sample takes 200 ms of neural time
TONE = (200, 800)  # ms


def listen(trains, spiking=False, forgets=True):
    """The sensory error units' epochs: their RMS, or their firing rate."""
    events = lab.roving(trains, repeats=(2, 4, 8), deviances=(1, 2, 4))
    train = lab.train(events, lab.tuning(events["tone"]), ENVELOPE, noise=0.1)
    data = {"envelope": train.envelope, "sound": train.signal}
    solver = {"solver": "spiking", "neurons": 500} if spiking else {}
    heard = pcsim.wake(LEARNER if forgets else LEARNER.updated({"memory": None}), data, **solver)
    signal = "spikes" if spiking else "rms"
    return lab.epochs(heard, "sound.error", train.events, (0, 1200), signal=signal, bin_ms=200)


def effects(epochs):
    """The response during the tone by repetition, and deviant minus standard by deviance and by standards."""
    during = epochs.sel(latency=slice(*TONE)).mean("latency", keep_attrs=True)
    return {"repetition": lab.average(during, "repetition")} | {
        by: lab.difference(lab.average(during, ["condition", by]), "deviant", "standard")
        for by in ("deviance", "standards")
    }


def main():
    figure, axes = plt.subplots(2, 4, figsize=(13, 6.5), layout="constrained")
    labels = {"repetition": "Repetition", "deviance": "Deviance (channels)", "standards": "Standards before"}
    rate = {"rate": listen(73), "no forgetting": listen(73, forgets=False)}
    for (first, *others), runs in zip(axes, (rate, {"spiking": listen(19, spiking=True)})):
        for (name, epochs), colour in zip(runs.items(), (BLUE, GREY)):
            units = epochs.attrs["units"]
            for ax, (by, effect) in zip(others, effects(epochs).items()):
                measure = "Response" if by == "repetition" else "Mismatch response"
                values = (f"{level:g}: {mean:.2f}" for level, mean in effect["mean"].to_series().items())
                print(f"{name}, {measure.lower()} ({units}) by {by}:  ", ",  ".join(values))
                ax.errorbar(effect[by], effect["mean"], effect["sem"], marker="o", color=colour, label=name)
                ax.set(xlabel=labels[by], ylabel=f"{measure} ({units})", xticks=effect[by])
        others[0].legend(frameon=False)
        waves = lab.average(next(iter(runs.values()))).sel(condition=["standard", "deviant"])
        pcsim.plot.evoked(lab.difference(waves, "deviant", "standard"), label="difference", ax=first)
        pcsim.plot.evoked(waves, ax=first)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("oddball.png", dpi=200)


if __name__ == "__main__":
    main()
