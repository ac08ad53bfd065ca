"""A setting is honoured or refused."""

from dataclasses import replace

import pytest

import pcsim
from pcsim.cli import main

MODEL = pcsim.load_model("nile")
DATA = pcsim.simulate(MODEL, 20)
LEARNER = MODEL.updated({"volume.noise": {"about": 100, "factor": 3}})


def rewired(solver="rate", projection=None, population=None, **changes):
    circuit = pcsim.build_circuit(MODEL, DATA, solver=solver)
    for part, (name, change) in (("projections", projection or ("", {})), ("populations", population or ("", {}))):
        if name:
            changes[part] = getattr(circuit, part) | {name: replace(getattr(circuit, part)[name], **change)}
    return replace(circuit, **changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rewired(projection=("gain", {"delay": 0.05})), "only spikes take a delay"),
        (lambda: rewired("spiking", ("volume.error.spikes", {"delay": 1e-5})), "rounds to no step"),
        (lambda: rewired("spiking", method="rk4"), "Euler"),
        (lambda: rewired(population=("volume.error", {"each_step": "value = 0"})), "need a circuit with neurons"),
        (lambda: rewired(population=("volume.error", {"on_enter": {"rest": "value = 0"}})), "no phase"),
        (lambda: pcsim.infer(MODEL, DATA, "spiking", delay=1e-4), "delay: it rounds to no step"),
        (lambda: pcsim.infer(MODEL, DATA, "reference", scheme="local"), "scheme: the reference"),
        (lambda: pcsim.infer(MODEL, DATA, "reference", engine="brian2"), "engine: the reference"),
        (lambda: pcsim.infer(MODEL, DATA, "reference", record="volume.error"), "record: the reference"),
        (lambda: pcsim.infer(MODEL, DATA, record=None), "record: it is None"),
        (lambda: pcsim.infer(m := pcsim.load_model("bogacz"), pcsim.simulate(m, 1), scheme="local", order=2), "order"),
        (lambda: pcsim.wake(LEARNER, DATA, scheme="local"), "scheme: there is no .* sampled, window"),
        (lambda: pcsim.wake(LEARNER, DATA, neurons=100), 'Add solver="spiking"'),
        (lambda: pcsim.sleep(pcsim.fit(LEARNER, DATA), engine="brian2"), "engine: what fit learnt"),
        (lambda: pcsim.sleep(pcsim.fit(LEARNER, DATA), prune=False, inclusion_rate=0.1), "prune is False"),
        (lambda: pcsim.audit(pcsim.sleep(pcsim.fit(LEARNER, DATA)), observe=3), "observe"),
        (lambda: pcsim.predict(MODEL, DATA, inputs={"u": 1}), "inputs"),
    ],
)
def test_what_would_be_ignored_is_refused(call, message):
    with pytest.raises(pcsim.InputError, match=message):
        call()


def test_a_spike_delay_is_reported_as_it_is_simulated():
    assert pcsim.infer(MODEL, DATA, "spiking", delay=0.0006).settings["delay"] == 0.0005
    assert "after 0.5 ms" in str(rewired("spiking", ("volume.error.spikes", {"delay": 0.0006})))


@pytest.mark.parametrize(
    "command",
    [
        "compare nile --only sampled --neurons 50",
        "compare nile --only spiking --brian2-samples 2",
        "compare geyser --neurons 50",
        "plot run.nc --kind levels --reference run.nc",
        "plot run.nc --kind circuit --samples 3",
    ],
)
def test_so_is_an_option(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pcsim.infer(MODEL, DATA).save("run.nc")
    assert main(command.split()) == 1
    assert f"{command.split()[-2]}: it does not apply" in capsys.readouterr().err
