"""Our rows, weights and means against the real samplers' own.

tests/fixtures/samplers has what CosmoSIS 3.25 and CmdStan wrote for toy likelihoods of ours.
"""

import json
import shutil

import dynesty
import emcee
import nautilus
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

from chains import read
from hotloop.flows import readers
from hotloop.flows.readers import objects
from hotloop.inputs import InputError
from support import ROOT, assert_close, code_blocks

SAMPLERS = ROOT / "tests/fixtures/samplers"
CENTRE, WIDTH = np.array([0.3, 2]), np.array([0.05, 0.3])
LOG_EVIDENCE = np.log(2 * np.pi * WIDTH.prod() / (0.6 * 3))  # on [0, 0.6] and [0.5, 3.5]


def log_likelihood(x):
    return -(((x - CENTRE) / WIDTH) ** 2).sum() / 2


def from_cube(cube):
    return [0, 0.5] + cube * [0.6, 3]


@pytest.mark.parametrize(
    ("sampler", "mean"),  # by cosmosis-postprocess
    [
        ("emcee", 0.279164),
        ("dynesty", 0.303272),
        ("multinest", 0.308087),
        ("pmc", 0.294906),
        ("importance", 0.326087),
    ],
)
def test_cosmosis_gives_its_own_mean(sampler, mean):
    chain = read(SAMPLERS / f"cosmosis/{sampler}.txt", burn_in=0)
    assert chain.names == ("toy--x", "toy--y") and chain.bounds.tolist() == [[0, 0.6], [0.5, 3.5]]
    assert chain.mean(chain.x[:, 0]) == pytest.approx(mean, abs=2e-6)


def test_a_grid_and_draws_of_the_prior_are_weighted():
    grid, drawn = (read(SAMPLERS / f"cosmosis/{name}.txt") for name in ("grid", "apriori"))
    assert grid.log_evidence == pytest.approx(LOG_EVIDENCE, abs=1e-3)
    assert_close(grid.x.std(0) / WIDTH, np.ones(2), 0.01)
    assert_close(np.cov(drawn.x.T, aweights=drawn.weights).diagonal() / WIDTH**2, np.ones(2), 0.3)
    with pytest.raises(InputError, match="star sampler draws no samples"):
        read(SAMPLERS / "cosmosis/star.txt")


def test_a_weighted_cosmosis_chain_needs_its_weights(tmp_path):
    text = (SAMPLERS / "cosmosis/multinest.txt").read_text().replace("\tweight", "\tw", 1)
    (tmp_path / "edited.txt").write_text(text)
    with pytest.raises(InputError, match="multinest sampler weights its rows"):
        read(tmp_path / "edited.txt")


def test_cosmosis_chains_by_root_folder_list_or_pattern(tmp_path):
    text = (SAMPLERS / "cosmosis/emcee.txt").read_text().replace("0.0 0.3 0.6", "0.0 0.6")
    files = [tmp_path / f"run_{number}.txt" for number in (1, 2)]
    for file in files:
        file.write_text(text)
    for place in *(str(tmp_path / name) for name in ("run", "", "run_?.txt")), [*map(str, files)]:
        table = readers.read_table(place)
        assert (len(table), len(set(table.chains)), table.priors["toy--x"].high) == (960, 16, 0.6)
    with pytest.raises(InputError, match="each of them once"):
        readers.read_table([str(files[0])] * 2)
    with pytest.raises(InputError, match="different columns"):
        readers.read_table([str(files[0]), str(SAMPLERS / "cosmosis/multinest.txt")])


def test_stan_gives_its_parameters_after_the_warm_up(tmp_path):
    for number, file in enumerate(sorted((SAMPLERS / "stan").iterdir()), start=1):
        shutil.copy(file, tmp_path / f"model-202601010000-{number}-5a1b2c.csv")  # as CmdStanR
    for folder in SAMPLERS / "stan", tmp_path:
        chain = read(folder)
        assert (chain.names, len(chain.x)) == (("weight", "index.1", "index.2"), 400)
        assert_close(chain.x.mean(0)[:2], np.array([1.017447, 2.003127]), 1e-6)  # by CmdStanPy
    assert read(tmp_path, params=["noisy"]).names == ("noisy",)
    unadapted = read(SAMPLERS / "unadapted.csv", params=["weight"], burn_in=0)
    assert (len(unadapted.x), unadapted.x.mean()) == (100, pytest.approx(1.08855))


def test_emcees_file_with_room_for_more_steps(tmp_path):
    backend = emcee.backends.HDFBackend(tmp_path / "run.h5")
    sampler = emcee.EnsembleSampler(12, 2, log_likelihood, backend=backend)
    ball = CENTRE + np.random.default_rng(0).normal(0, 1e-5, (12, 2))
    start = emcee.State(ball, random_state=np.random.RandomState(0).get_state())
    for _ in zip(range(400), sampler.sample(start, iterations=1000), strict=False):
        pass
    expected = sampler.get_chain().swapaxes(0, 1).reshape(-1, 2)
    np.testing.assert_array_equal(read(tmp_path / "run.h5", burn_in=0).x, expected)
    chain = read(tmp_path / "run.h5")
    assert 0.6 < len(chain.x) / len(expected) < 0.92 and not chain.unconverged
    assert_close(chain.x.std(0) / WIDTH, np.ones(2), 0.15)


@pytest.mark.parametrize("discard", [False, True])
def test_nautilus_file_needs_its_priors(tmp_path, discard):
    path, options = tmp_path / "run.hdf5", {"n_live": 200, "n_networks": 0, "seed": 0}
    sampler = nautilus.Sampler(from_cube, log_likelihood, 2, filepath=path, **options)
    sampler.run(n_eff=500, discard_exploration=discard)
    x, log_weights, _ = sampler.posterior()
    chain = read(path, priors={"a": [0, 0.6], "b": [0.5, 3.5]})
    assert_close(chain.weights @ chain.x, np.exp(log_weights) @ x, 1e-9)
    assert (chain.log_evidence, chain.correlated) == (pytest.approx(sampler.log_z), False)
    with pytest.raises(InputError, match=r"unit cube.*Give all 2"):
        read(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [None, 5.0])
def test_dynesty_is_a_nested_run_wherever_it_stops(stop):
    generator = np.random.default_rng(0)
    sampler = dynesty.NestedSampler(log_likelihood, from_cube, 2, nlive=150, rstate=generator)
    sampler.run_nested(dlogz=stop, print_progress=False)
    results = sampler.results
    chain = readers.Selection().apply(objects.table_of(results))
    assert_close(chain.weights @ chain.x, results.importance_weights() @ results.samples, 1e-9)
    assert chain.log_evidence == results.logz[-1]
    assert chain.run.kl.value == pytest.approx(results.information[-1], abs=0.05)


@pytest.mark.parametrize("name", ["weight", "index", "step", "lp", "log_z"])
def test_a_parameter_may_have_any_name(tmp_path, name):
    draws = {name: np.random.default_rng(0).beta(2, 5, (2, 100))}
    draws["mu"] = np.random.default_rng(1).normal(size=(2, 100))
    posterior = xarray.Dataset({k: (("chain", "draw"), x) for k, x in draws.items()})
    posterior.to_netcdf(tmp_path / "a.nc", group="posterior", engine="h5netcdf")
    content = {key: x.ravel().tolist() for key, x in draws.items()}
    result = {"search_parameter_keys": list(draws), "posterior": {"content": content}}
    (tmp_path / "a.json").write_text(json.dumps(result))
    pd.DataFrame(content).to_csv(tmp_path / "a.csv", index=False)
    by_prior = read(tmp_path / "a.csv", priors={name: [0, 1]})
    for chain in read(tmp_path / "a.nc"), read(tmp_path / "a.json"), by_prior:
        assert chain.names == (name, "mu") and np.ptp(chain.weights) == 0


def test_a_plain_table_counts_in_whole_numbers_and_asks_of_a_draws_weight(tmp_path):
    x = np.random.default_rng(0).uniform(size=(2, 200))
    pd.DataFrame({"step": range(200), "index": x[0]}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv").names == ("index",)
    pd.DataFrame({"draw": range(200), "a": x[0], "weight": x[1]}).to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="weight=weight, or list it in params"):
        read(tmp_path / "b.csv")


@pytest.mark.peers
def test_bilbys_standard_priors_of_a_binary(tmp_path):
    import bilby

    bilby.core.utils.random.seed(0)
    priors = bilby.gw.prior.BBHPriorDict(aligned_spin=True)
    samples = pd.DataFrame(priors.sample(2000))
    keys, share = list(samples), 1 / priors.normalize_constraint_factor(tuple(samples))
    result = bilby.core.result.Result(posterior=samples, priors=priors, search_parameter_keys=keys)
    for extension in "json", "hdf5":
        result.save_to_file(filename=str(tmp_path / f"result.{extension}"), extension=extension)
        chain = read(tmp_path / f"result.{extension}")
        for name, prior, x in zip(chain.names, chain.priors, chain.x.T, strict=True):
            assert_close(prior.log_prob(x), priors[name].ln_prob(x), 0.01)
        assert chain.prior_offset.value == pytest.approx(-np.log(share), abs=0.03)
    assert read(tmp_path / "result.json", params=["chirp_mass"]).prior_offset is None


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
def test_a_saved_flow_serves_cobaya_and_bilby(tmp_path, monkeypatch):
    from hotloop.flows import fit, load, save

    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(0, 0.1, (5000, 2))
    log_l = stats.norm.logpdf(x, 0, 0.1).sum(1)
    save(fit(x, names=["a", "b"], priors=[[-1, 1]] * 2, log_likelihood=log_l), "flow.npz")
    names = {"flow": load("flow.npz"), "stats": stats}
    for block in code_blocks(ROOT / "docs/flow.md", "python", "In Cobaya and bilby"):
        exec(block, names)
    # a + b has the prior 0 ± 0.1 √2, and is measured as 0.2 ± 0.1.
    assert names["sampler"].samples().mean()[:2].sum() == pytest.approx(0.2 * 2 / 3, abs=0.02)
    assert names["result"].log_evidence == pytest.approx(np.log(1 / 4), abs=0.4)
    assert_close(names["result"].posterior[["a", "b"]].std().to_numpy(), np.full(2, 0.1), 0.015)
