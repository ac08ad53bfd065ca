"""A circuit wakes and sleeps in a world whose wiring changes. It follows only if it forgets."""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import plot

DAYS, CHANGE, BINS = 6, 2, 384

old = 0.5 * np.eye(8, k=-1) - np.eye(8, k=1) - 0.25 * np.eye(8)
new = old.copy()
new[3, 4] = new[4, 3] = 0  # the chain breaks in the middle
new[0, 7], new[7, 0] = 0.5, -0.5  # and its ends join
worlds = [old] * CHANGE + [new] * (DAYS - CHANGE)
model = pcsim.load_model("network")
days = [pcsim.simulate(model, BINS, parameters={"A": A}, seed=day) for day, A in enumerate(worlds)]

figure, panels = plt.subplot_mosaic("abc;ddd", figsize=(9, 6.4), layout="constrained", height_ratios=[1.3, 1])
slept = pcsim.sleep(pcsim.wake(model, days[0]))
for forgetting, panel, style in ((1.0, "b", "s--"), (0.3, "c", "o-")):
    nights = [slept]
    for day in days[1:]:
        nights.append(pcsim.sleep(pcsim.wake(nights[-1], day, forgetting=forgetting, record=False)))
    wrong = [int((night.kept["A"] != (A != 0)).sum()) for night, A in zip(nights, worlds)]
    print(f"Forgetting {forgetting}: wrong synapses by night {wrong}; {len(nights[-1].trials)} days stored")
    panels["d"].plot(
        range(1, DAYS + 1), wrong, style, color="k" if panel == "b" else "#0072B2", label=f"{forgetting:g}"
    )
    plot.network(nights[-1], limit=1, ax=panels[panel]).set_title(f"Night {DAYS}, forgetting {forgetting:g}")
plot.network(nights[CHANGE - 1], limit=1, ax=panels["a"]).set_title(f"Night {CHANGE}, before the change")
panels["d"].axvline(CHANGE + 0.5, color="0.4", linewidth=0.8)
panels["d"].set(xlabel="Night (the world changes at the line)", ylabel="Wrong synapses")
panels["d"].yaxis.get_major_locator().set_params(integer=True)
panels["d"].legend(title="Weight left to earlier days", frameon=False, loc="upper left")
figure.savefig("days_and_nights.png", dpi=150)
