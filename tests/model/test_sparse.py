"""A sparse model is its dense twin, and never becomes dense."""

import pickle
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pcsim
from pcsim import plot
from pcsim.cli import main
from pcsim.model.unknowns import Unknowns

LARGE = 5001  # with as many outputs it is past the dense methods' limit, and a dense matrix takes 200 MB
CHAIN = 0.5 * np.eye(4, k=-1) - np.eye(4, k=1) - 0.25 * np.eye(4)
CANDIDATES = (CHAIN != 0) | np.eye(4, k=2, dtype=bool) | np.eye(4, k=-3, dtype=bool)


def network(A, size=4, flow="A @ x", output="x", **more):
    return pcsim.Model(
        equations=f"dx/dt = {flow}\ny = {output}",
        dt=1,
        variables={
            "x": {"size": size, "noise": 1, "start": 0, "start_sd": 1},
            "y": {"columns": [f"y{k}" for k in range(size)], "noise": 0.3},
        },
        parameters={"A": A, **more},
    )


def prior(mask):
    return {"sd": 0.5 * mask, "diagonal": -0.5, "prune": True}


def band(size):
    return sparse.diags_array([0.5, -1.0, 0.25], offsets=[-1, 0, 2], shape=(size, size))


def rates(model, x, weights=None):
    point = np.zeros(len(model.dynamics.arguments))
    point[: len(x)], point[model.dynamics.parts["weights"]] = x, model.weights if weights is None else weights
    return model.dynamics.flow(point)


@contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


STAY_SPARSE = [
    "A @ x", "A.T @ x", "x @ A", "A @ tanh(x)", "2 * A @ x", "(A + B) @ x", "(A - x[0] * B) @ x", "(A * B) @ x",
    "A @ B.T @ x", "-A / 3 @ x", "tanh(A) @ x", "(B ^ 2) @ x", "A[::-1] @ x", "A[:, 1:] @ x[1:]", "A[1] * x",
    "A[:, -1] + B[0, 1]", "sum(A[:2]) * x", "mean(B) * x",
]  # fmt: skip
GO_DENSE = ["(A + 1) @ x", "exp(B) @ x", "max(A) * x", "(A * D) @ x", "(D - A) @ x", "A @ D @ x", "D @ A @ x"]
IN_NUMPY = {"tanh": np.tanh, "exp": np.exp, "sum": np.sum, "mean": np.mean, "max": np.max}
FORMS = [sparse.csr_array, sparse.coo_array, sparse.csc_matrix, sparse.lil_array, sparse.dok_matrix, sparse.dia_array]


@pytest.mark.parametrize("flow", STAY_SPARSE + GO_DENSE)
@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from([0, 0.2, 0.5, 1]), st.sampled_from(FORMS))
def test_a_sparse_model_and_its_dense_twin_agree_with_numpy(flow, seed, size, density, form):
    random = np.random.default_rng(seed)
    mean, sd, init, B = random.normal(size=(4, size, size)) * (random.random((4, size, size)) < density)
    D, x, sd = random.normal(size=(size, size)), random.normal(size=size), np.abs(sd)
    twins = [
        network({"mean": f(mean), "sd": f(sd), "init": f(init), "prune": True}, size, flow, B=f(B), D=D)
        for f in (form, np.array)
    ]
    A, weights = mean.copy(), random.normal(size=np.count_nonzero(sd))
    A[sd > 0] = weights
    expected = eval(flow.replace("^", "**"), IN_NUMPY | {"A": A, "B": B, "D": D, "x": x})
    for model in twins:
        unknowns = Unknowns(model)
        assert np.array_equal(model.weights, mean[sd > 0]) and np.array_equal(unknowns.init(), init[sd > 0])
        assert np.array_equal(unknowns.at(weights).weights, weights)
        assert np.array_equal(unknowns.vector(unknowns.values(weights)), weights)
        np.testing.assert_allclose(rates(model, x, weights), expected, atol=1e-12)
        np.testing.assert_allclose(rates(unknowns.fixed(weights), x), expected, atol=1e-12)
    ours, theirs = map(Unknowns, twins)
    for field in ("names", "sd", "prunable", "unit"):
        assert np.array_equal(getattr(ours, field), getattr(theirs, field))


def test_a_rectangular_matrix_keeps_its_shape():
    C, x = np.array([[0, 2.0, 0, 0], [0, 0, 0, 0], [1, 0, 0, -3]]), np.arange(1.0, 5)
    model = network(sparse.csr_array(C), flow="A.T @ (A @ x) + x @ A.T @ A + (A.T @ A) @ x")
    np.testing.assert_allclose(rates(model, x), 3 * C.T @ C @ x)


def test_a_number_applies_only_where_the_sparse_part_is_not_zero():
    mask = sparse.csr_array(([True, False, True], ([0, 1, 2], [1, 2, 0])), shape=(4, 4))  # one stored zero
    model = network({"mean": 0.2, "sd": mask, "init": 0.3, "diagonal": -1})
    assert np.array_equal(model.parameters["A"].mean.toarray(), 0.2 * mask.toarray() - np.eye(4))
    assert Unknowns(model).names == ["A[0,1]", "A[2,0]"] and Unknowns(model).init().tolist() == [0.3, 0.3]
    known = Unknowns(network({"mean": sparse.csr_array(CHAIN), "sd": 0.1}))
    assert np.array_equal(known.mean, CHAIN[CHAIN != 0]) and (known.sd == 0.1).all()


def test_the_callers_matrix_is_neither_changed_nor_shared():
    twice = sparse.csr_array(([1.0, 2.0, 0.0], [1, 1, 0], [0, 3, 3, 3, 3]), shape=(4, 4))
    model = network(twice)
    assert twice.data.tolist() == [1, 2, 0]
    twice.data[:] = 9
    assert model.parameters["A"].value.data.tolist() == [3]


def test_sparse_lateral_weights_are_their_dense_twins():
    links = 0.3 * (np.eye(4, k=1) + np.eye(4, k=-1))
    for given_as in (lambda f: f(links), lambda f: {"mean": f(links), "sd": f(links)}):
        ours, theirs = (network(CHAIN).updated({"x.lateral": given_as(f)}) for f in (sparse.csr_array, np.array))
        assert np.array_equal(ours.variables["x"].mixing, theirs.variables["x"].mixing)
        assert Unknowns(ours).names == Unknowns(theirs).names


def test_a_large_model_is_never_written_out():
    A, x = band(LARGE).tocsr(), np.random.default_rng(0).normal(size=LARGE)
    flow = "2 * A @ tanh(x) + x @ A + (A - x[0] * B.T) @ x + (A * B) @ x"
    with within(120):
        model = network({"mean": A, "sd": A != 0}, LARGE, flow, "B @ x", B=A.T)
    expected = 2 * A @ np.tanh(x) + x @ A + (A - x[0] * A) @ x + (A * A.T) @ x
    np.testing.assert_allclose(rates(model, x), expected, atol=1e-12)


@pytest.fixture(scope="module")
def large():
    return network(prior(band(LARGE) != 0), LARGE)


def test_a_large_models_unknowns_stay_sparse(large):
    with within(60):
        unknowns, rows = Unknowns(large), band(LARGE).tocsr().tocoo().row
        assert np.array_equal(unknowns.unit, rows) and len(unknowns.blocks()) == LARGE
        assert unknowns.names[:3] == ["A[0,0]", "A[0,2]", "A[1,0]"]
        below = sparse.eye_array(LARGE, k=-1, dtype=bool) + sparse.eye_array(LARGE, k=7, dtype=bool)
        protected = unknowns.select({"A": below})
        assert np.array_equal(protected, band(LARGE).tocsr().data == 0.5)
        assert (unknowns.fixed(protected * 0.5).parameters["A"].value != 0.5 * sparse.eye_array(LARGE, k=-1)).nnz == 0


def test_it_is_copied_and_stored_as_it_is(tmp_path):
    model = network(prior(band(300) != 0) | {"init": band(300)}, 300, "(A + B) @ x", B=band(300))
    model.save(tmp_path / "model.toml")
    assert (tmp_path / "model.toml").stat().st_size < 150_000  # its 270,000 entries would not fit
    copies = pcsim.load_model(tmp_path / "model.toml"), pickle.loads(pickle.dumps(model)), model.updated({"dt": 1})
    for copy in (*copies, pcsim.Model(**model.to_dict())):
        assert copy.to_dict() == model.to_dict() and (copy.parameters["B"].value != band(300)).nnz == 0
        assert isinstance(copy.parameters["A"].sd, sparse.csr_array)


def test_a_model_file_takes_a_file_or_lists(tmp_path):
    sparse.save_npz(tmp_path / "mask.npz", sparse.coo_matrix(CANDIDATES))
    text = network(1, flow="x", B=1).to_toml().replace("dx/dt = x", "dx/dt = (A + B) @ x")
    text = text.replace("A = 1.0", 'A = { sd = { file = "mask.npz" } }')
    text = text.replace("B = 1.0", "B = { shape = [4, 4], rows = [3, 0], columns = [1, 2], values = [5, 7] }")
    model = pcsim.Model.from_toml(text, tmp_path)
    assert np.array_equal(model.parameters["A"].sd.toarray(), CANDIDATES)
    assert rates(model, np.arange(4.0)).tolist() == [14, 0, 0, 5]


def test_a_file_that_is_no_sparse_matrix_is_refused(tmp_path):
    parts = {"format": "csr", "shape": (4, 4), "data": [1.0], "indices": [1], "indptr": [0, 1, 1, 1, 1]}
    np.savez(tmp_path / "plain.npz", A=CHAIN)
    np.savez(tmp_path / "objects.npz", **parts | {"data": np.array([None])})
    np.savez(tmp_path / "outside.npz", **parts | {"indices": [10**6]})
    (tmp_path / "short.npz").write_bytes((tmp_path / "plain.npz").read_bytes()[:50])
    for name in ("plain", "objects", "outside", "short", "absent"):
        with pytest.raises(pcsim.ModelError, match=f"parameters.A: cannot read .*{name}.npz.*save_npz"):
            network({"file": str(tmp_path / f"{name}.npz")})


LISTS = {"shape": [4, 4], "rows": [0], "columns": [1], "values": [1]}


@pytest.mark.parametrize(
    "A, message",
    [
        (band(4) * np.nan, "NaN or infinity"),
        (band(4) * 1j, "real numbers"),
        ({"sd": band(4)}, "A.sd: it is negative"),
        ({"sd": band(4) != 0, "mean": band(5)}, "do not match"),
        ({"sd": band(4) != 0, "init": np.ones(3)}, "do not match"),
        ({"sd": band(4) != 0, "diagonal": [1, 2]}, "diagonal does not fit"),
        (band(5), "cannot join shapes"),
        (sparse.coo_array((10**9, 10**9)), "past the limit"),
        (LISTS | {"rows": [4]}, "within the shape"),
        (LISTS | {"rows": [0.5]}, "not a sparse matrix"),
        (LISTS | {"values": [1, 2]}, "for each value"),
        (LISTS | {"values": ["a"]}, "not a sparse matrix"),
        (LISTS | {"sd": 1}, "values alone"),
        (LISTS | {"file": "A.npz"}, "values alone"),
        ({"rows": [0], "columns": [1], "values": [1]}, "Give shape"),
    ],
)
def test_a_bad_matrix_is_refused(A, message):
    with pytest.raises(pcsim.ModelError, match=message):
        network(A)


@pytest.mark.parametrize(
    "flow, message",
    [("(A + 1) @ x", "written out in full"), ("exp(A) @ x", "written out in full"), ("x - mean(x)", "terms")],
)
def test_what_would_be_dense_is_refused_before_it_is_made(flow, message):
    with within(30), pytest.raises(pcsim.ModelError, match=message):
        network(band(LARGE), LARGE, flow)


@pytest.mark.parametrize(
    "method",
    [
        pcsim.infer,
        pcsim.fit,
        pcsim.wake,
        pcsim.predict,
        lambda model, data: pcsim.Stream(model).push(data["y"][0]),
        lambda model, data: pcsim.infer(model, data, "reference"),
        lambda model, data: pcsim.infer(model, data, "spiking"),
        lambda model, data: pcsim.infer(model, data, scheme="continuous"),
    ],
)
def test_a_dense_method_refuses_a_large_model_before_it_allocates(large, method):
    with within(100), pytest.raises(pcsim.ModelError, match='scheme="window"'):
        method(large, {"y": np.zeros((3, LARGE))})


@pytest.fixture(scope="module")
def day():
    return pcsim.simulate(network(CHAIN), 300, seed=0)


@pytest.mark.parametrize("how", [{"solver": "reference"}, {}, {"scheme": "continuous"}, {"scheme": "local"}], ids=str)
def test_inference_is_the_dense_twins(day, how):
    few = day.isel(time=slice(12))
    ours, theirs = (pcsim.infer(network(f(CHAIN)), few, **how) for f in (sparse.csr_array, np.array))
    np.testing.assert_allclose(ours.mean["x"], theirs.mean["x"], atol=1e-9)
    np.testing.assert_allclose(ours.sd["x"], theirs.sd["x"], atol=1e-9)


@pytest.fixture(scope="module")
def twins(day):
    """(awake, slept) of a sparse learner, and of its dense twin."""
    learnt = []
    for form in (sparse.csr_array, np.array):
        model = network(prior(form(CANDIDATES)), flow="(A + B) @ x", B=form(0.1 * np.eye(4, k=3)))
        awake = pcsim.wake(model.updated({"y.noise": {"about": 0.3}}), day)
        learnt.append((awake, pcsim.sleep(awake, protect={"A": form(np.eye(4, k=-3, dtype=bool))})))
    return learnt


def assert_same(ours, theirs):
    assert isinstance(ours, sparse.csr_array) and ours.dtype == theirs.dtype and ours.nnz == np.count_nonzero(theirs)
    np.testing.assert_allclose(ours.toarray(), theirs, atol=1e-7)


def test_what_is_learnt_is_sparse_and_the_dense_twins(twins):
    (_, ours), (_, theirs) = twins
    assert set(theirs.fate["A"].ravel()) == {"fixed", "learnt", "kept", "pruned", "protected"}
    for name in "AB":
        for field in ("mean", "sd", "kept"):
            assert_same(getattr(ours, field)[name], getattr(theirs, field)[name])
        assert_same(ours.evidence[name], np.nan_to_num(theirs.evidence[name]))
        assert_same(ours.model.parameters[name].value, theirs.mean[name])
        assert all(theirs.fate[name][place] == fate for place, fate in ours.fate[name].items())
    assert len(ours.fate["A"]) == CANDIDATES.sum() and ours.fate["A"][3, 0] == "protected"
    assert ours.fate["B"].to_dict() == {(0, 3): "fixed"}
    for pair in zip(ours.interval("A"), theirs.interval("A")):
        assert_same(*pair)
    for sparse_weights, weights in zip(pcsim.audit(ours).weights, pcsim.audit(theirs).weights):
        assert_same(sparse_weights["A"], weights["A"])
    np.testing.assert_allclose(ours.sd["y.noise"], theirs.sd["y.noise"])
    assert str(ours) == str(theirs)


def test_fit_is_the_dense_twins_and_starts_from_a_sparse_result(twins, day):
    ours, theirs = (pcsim.fit(awake.parent, day, init=awake) for awake, _ in twins)
    assert_same(ours.mean["A"], theirs.mean["A"])


def test_history_runs_over_entries(twins):
    ours, theirs = (awake.history["A"] for awake, _ in twins)
    assert ours.dims == ("time", "A.entry") and ours.shape[1] == CANDIDATES.sum()
    np.testing.assert_allclose(ours, theirs.values[:, ours["A.row"], ours["A.column"]], atol=1e-7)


def test_results_are_stored_sparse(twins, day, tmp_path):
    awake, slept = twins[0]
    for learnt in (slept, awake):
        learnt.save(tmp_path / "learnt.nc")
        loaded = pcsim.load_result(tmp_path / "learnt.nc")
        assert_same(loaded.mean["A"], learnt.mean["A"].toarray())
        pd.testing.assert_series_equal(loaded.fate["A"], learnt.fate["A"])
    assert loaded.history.identical(awake.history)
    pcsim.infer(slept.model, day, "reference").save(tmp_path / "result.nc")
    assert_same(pcsim.load_result(tmp_path / "result.nc").model.parameters["A"].value, slept.mean["A"].toarray())


def test_a_large_result_is_never_written_out(large, twins, tmp_path):
    unknowns = Unknowns(large)
    blocks = unknowns.blocks(~unknowns.prunable | (np.arange(unknowns.size) % 2 == 0))
    vector = np.isin(np.arange(unknowns.size), np.concatenate(blocks)) * 0.25
    whiteness = twins[0][1].whiteness
    learnt = pcsim.Learnt(
        unknowns, vector, blocks, [np.eye(len(b)) for b in blocks], 0, 0, [], np.zeros(0), whiteness, {"method": "fit"}
    )
    with within(60):
        learnt = replace(learnt, entry_evidence=np.where(unknowns.prunable, 1.0, np.nan))
        arrays = learnt.mean["A"], learnt.sd["A"], learnt.kept["A"], *learnt.interval("A")
        assert [array.nnz for array in arrays] == [np.count_nonzero(vector)] * 5
        assert learnt.evidence["A"].nnz == unknowns.prunable.sum()
        assert (learnt.fate["A"] == "pruned").sum() == (vector == 0).sum() and "more rows" in str(learnt)
        learnt.save(tmp_path / "large.nc")
        assert (pcsim.load_result(tmp_path / "large.nc").mean["A"] != learnt.mean["A"]).nnz == 0
        assert plot.weight_matrix(learnt).images[0].get_array().max() == 0.25
    plt.close("all")


def test_plots_are_the_dense_twins(twins):
    def drawn(awake, slept, form):
        lines = plot.weight_history(awake, "A", form(CHAIN)).lines
        arrows = [(*text.xy, *text.xyann) for text in plot.network(slept).texts if hasattr(text, "xy")]
        image = plot.weight_matrix(slept).images[0].get_array().filled(9)
        return [line.get_label() for line in lines], ([line.get_ydata() for line in lines], arrows, image)

    (names, ours), (twin_names, theirs) = drawn(*twins[0], sparse.csr_array), drawn(*twins[1], np.array)
    plt.close("all")
    assert len(names) == len(twin_names) == CANDIDATES.sum()
    for pair in zip(ours, theirs):
        np.testing.assert_allclose(*pair, atol=1e-7)


def test_a_lone_synapse_shows_in_a_large_matrix():
    image = plot.weight_matrix(sparse.coo_array(([-2.0, 1.0], ([999, 998], [0, 1])), (1000, 1000))).images[0]
    assert image.get_array().compressed().tolist() == [-2] and image.get_array()[-1, 0] == -2
    assert list(image.get_extent()) == [-0.5, 999.5, 999.5, -0.5]
    plt.close("all")


def test_the_command_learns_a_sparse_model(day, tmp_path):
    model = network(prior(sparse.csr_array(CANDIDATES)))
    model.save(tmp_path / "model.toml")
    pcsim.write_data(day, model, tmp_path / "day.csv")
    files = [str(tmp_path / name) for name in ("model.toml", "day.csv")]
    assert main(["learn", *files, "--sleep", "--hold-out", "0", "--out", str(tmp_path)]) == 0
    learnt = pcsim.load_model(tmp_path / "learnt.toml").parameters["A"].value
    assert np.array_equal(learnt.toarray() != 0, CHAIN != 0)
    assert "The synapses of A" in (tmp_path / "report.html").read_text(encoding="utf-8")
