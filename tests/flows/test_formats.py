"""The files of samplers that anesthetic does not read, and chains that need more than reading."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

from chains import read, write_getdist
from hotloop.inputs import InputError
from support import assert_close

X = np.random.default_rng(0).uniform(size=(400, 3)).round(6)
AS_SAVED = {
    "clean": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title and empty rows": lambda text: "My run\n\n" + text.replace("\n", "\n\n"),
    "semicolons": lambda text: text.replace("\t", ";").replace(",", ";"),
}
as_saved = pytest.mark.parametrize("saved", AS_SAVED.values(), ids=list(AS_SAVED))


def lines(table, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in table)


def priors(chain):
    return [str(prior) for prior in chain.priors]


@as_saved
def test_cosmosis(tmp_path, saved):
    comments = "#sampler=polychord\n#n_varied=2\n" + "## a long ini file\n" * 200
    comments += "## START_OF_VALUES_INI\n## [cosmo]\n## om = 0 0.3 1\n## h = 0.7\n"
    comments += "## [Shear]\n## m = -2 0 2 ; wide\n## END_OF_VALUES_INI\n"
    comments += "## START_OF_PRIORS_INI\n## [shear]\n## m = gaussian 0 0.5\n## END_OF_PRIORS_INI\n"
    header = "#cosmo--om\tshear--m\tCOSMO--SIGMA_8\tprior\tlike\tpost\tweight\n"
    rows = lines(np.column_stack([X, X, 1 + X[:, 0]]), "\t")
    text = header + comments + rows + "#nsample=300\n#log_z=-3.5\n#log_z_error=0.2\n"
    (tmp_path / "run.txt").write_text(saved(text), encoding="utf-8", newline="")
    chain = read(tmp_path / "run.txt")
    assert chain.names == ("cosmo--om", "shear--m")
    assert_close((chain.x, chain.weights), (X[100:, :2], (1 + X[100:, 0]) / sum(1 + X[100:, 0])))
    assert priors(chain) == ["uniform on [0, 1]", "Gaussian 0 ± 0.5 on [-2, 2]"]
    assert (chain.log_evidence, chain.log_evidence_error) == (-3.5, 0.2)
    assert_close(read(tmp_path / "run.txt", params=["sigma_8"]).x, X[100:, 2:])


@as_saved
def test_stan(tmp_path, saved):
    header = "# method = sample\n" * 60 + "lp__,divergent__,mu,theta.1,theta.2\n"
    for number, x in enumerate(np.split(X, 2), start=1):
        rows = np.column_stack([x[:, 0], np.arange(200) == 7, x])
        text = header + lines(rows + 50, ",") + "# Adaptation terminated\n# 1, 1, 1\n"
        text += lines(rows, ",") + "#  Elapsed Time: 1 seconds\n"
        (tmp_path / f"out_{number}.csv").write_text(saved(text), encoding="utf-8", newline="")
    for path in (tmp_path, tmp_path / "out"):
        chain = read(path)
        assert chain.names == ("mu", "theta.1", "theta.2")
        assert_close(chain.x, X)
        assert "2 of Stan's transitions diverged" in chain.warnings[0]
    one = read(tmp_path / "out_2.csv", params=["theta[2]"])
    assert_close(one.x, X[200:, 2:])
    assert "one chain of 2" in one.notes[0]


@pytest.mark.parametrize("name", ["result.json", "result.json.gz", "result.hdf5"])
def test_bilby_whose_files_run_no_code(tmp_path, name):
    columns = dict(zip(["mass", "tilt", "phase"], X.T, strict=True))
    columns |= {"total": X.sum(1), "log_likelihood": X[:, 0]}
    angle = {"minimum": 0, "maximum": 1, "boundary": "periodic", "latex_label": r"$\phi$"}
    declared = {
        "mass": "PowerLaw(alpha=2, minimum=0, maximum=2)",
        "tilt": "Sine(minimum=0, maximum=3.141592653589793)",
        "phase": {"__name__": "Uniform", "kwargs": angle},
        "total": "Constraint(minimum=0, maximum=9)",
        "other": f"Uniform(minimum=open('{tmp_path}/ran', 'w'))",
    }
    result = {"search_parameter_keys": ["mass", "tilt", "phase"], "log_evidence": -3.0}
    if name.endswith("hdf5"):
        with h5py.File(tmp_path / name, "w", track_order=True) as file:
            file.update(result | {"priors": json.dumps(declared)})
            file.create_group("posterior", track_order=True).update(columns)
    else:
        content = {key: x.tolist() for key, x in columns.items()}
        text = json.dumps(result | {"priors": declared, "posterior": {"content": content}}).encode()
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    chain = read(tmp_path / name)
    assert_close(chain.x, X)
    densities = [np.exp(prior.log_prob(np.array(0.5))) for prior in chain.priors]
    assert_close(densities, [3 / 32, np.sin(0.5) / 2, 1])
    assert (chain.priors[2].periodic, chain.latex, chain.log_evidence) == (
        True,
        {"phase": r"\phi"},
        -3,
    )
    assert chain.cuts == ["bilby has a constraint on total"]
    assert not (tmp_path / "ran").exists()


def test_ultranest(tmp_path):
    log_x = -np.arange(400) / 40
    log_l = -np.exp(log_x) * 100  # whose KL is log(100) - 1
    weights = np.exp(log_l + log_x) / np.exp(log_l + log_x).sum()
    for folder in ("chains", "info"):
        (tmp_path / "run1" / folder).mkdir(parents=True)
    tables = {
        "weighted_post": {"weight": weights, "logl": log_l, "a": X[:, 0], "b": X[:, 1]},
        "run": {"logvol": log_x, "nlive": 40.0},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"run1/chains/{name}.txt", sep=" ", index=False)
    (tmp_path / "run1/info/results.json").write_text('{"logz": -4.6, "logzerr": 0.3}')
    for path in (tmp_path, tmp_path / "run1/chains/weighted_post.txt"):
        chain = read(path)
        assert (chain.names, chain.log_evidence, chain.live[0]) == (("a", "b"), -4.6, 40)
        assert chain.run.kl.value == pytest.approx(np.log(100) - 1, abs=0.03)


@pytest.mark.parametrize("layout", ["flat", "by chain", "netCDF", "data frame"])
def test_numpyro_and_arviz(tmp_path, layout):
    mu, theta, path = X[:, 0].reshape(4, 100), X[:, 1:].reshape(4, 100, 2), tmp_path / "run"
    if layout == "flat":
        np.savez(path, mu=X[:, 0], theta=X[:, 1:], cov=np.eye(2))
    elif layout == "by chain":
        np.savez(path, mu=mu, theta=theta, cov=np.eye(2))
    elif layout == "netCDF":
        variables = {"mu": (("chain", "draw"), mu), "theta": (("chain", "draw", "i"), theta)}
        data = xarray.Dataset(variables | {"cov": ("i", [1, 2])}, {"chain": [1, 2, 3, 4]})
        data.to_netcdf(path, group="posterior", engine="h5netcdf")
    else:
        names = [
            ("posterior", "mu"),
            *(("posterior", f"theta[{i}]", i) for i in (0, 1)),
            ("cov", "x"),
        ]
        pd.DataFrame(X[:, [0, 1, 2, 0]], columns=list(map(str, names))).to_csv(path)
    chain = read(path)
    assert chain.names == ("mu", "theta[0]", "theta[1]")
    assert_close(chain.x, X)
    assert "cov" in chain.notes[0]
    assert read(path, params=["theta"], priors={"theta": [0, 1]}).priors[1].known
    if layout in ("by chain", "netCDF"):
        assert_close(
            read(path, skip_chains=[1], burn_in=50).x, X.reshape(4, 100, 3)[1:, 50:].reshape(-1, 3)
        )


def test_a_lone_matrix_keeps_its_numbered_columns(tmp_path):
    np.save(tmp_path / "plain.npy", X)
    np.savez(tmp_path / "plain.npz", x=X, n=np.ones(400))
    assert read(tmp_path / "plain.npy").names == ("x0", "x1", "x2")
    assert read(tmp_path / "plain.npz", weight="n").names == ("x0", "x1", "x2")
    assert_close(read(tmp_path / "plain.npz", params=["x2"]).x, X[:, 2:])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"posterior": {"a": [1', "not readable JSON"),
        ("a.json", b"[1, 2]", "not a result of bilby's"),
        ("a.json.gz", b"plain", "not readable JSON"),
        ("a.npy", b"\x93NUMPY", r"not a readable \.npy"),
        ("a.nc", b"\x89HDF cut short", "not a readable HDF5"),
        ("a.txt", b"#a--b\tpost\n#n_varied=two\n1\t2\n", "CosmoSIS's comments"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("source", ["updated.yaml", "inputparams", "properties.ini", "key"])
def test_a_tempered_chain_is_cooled(tmp_path, source):  # getdist 90
    x = stats.norm.ppf(np.random.default_rng(0).permutation(np.arange(0.5, 2000)) / 2000)
    rows = np.column_stack([np.ones(2000), x**2 / 2, x, 4 * x**2])
    if source == "updated.yaml":
        np.savetxt(tmp_path / "run.1.txt", rows, header="weight minuslogpost a chi2")
        text = "params: {a: {prior: [-9, 9]}}\nsampler: {mcmc: {temperature: 4}}"
    else:
        np.savetxt(tmp_path / "run_1.txt", rows[:, :3])
        (tmp_path / "run.paramnames").write_text("a\n")
        text = "temperature = 4\n"
    (tmp_path / f"run.{source}").write_text(text)
    chain = read(tmp_path / "run", temperature=4 if source == "key" else None)
    assert chain.mean(chain.x[:, 0] ** 2) ** 0.5 == pytest.approx(0.5, abs=1e-3)
    assert_close(chain.log_likelihood, -2 * chain.x[:, 0] ** 2)
    assert np.ptp(read(tmp_path / "run", temperature=1).weights) == 0


def test_getdists_periodic_ranges_and_labels(tmp_path):
    root = write_getdist(tmp_path / "run", X + np.array([3, 0, 0]), np.ones(400))
    (tmp_path / "run.ranges").write_text("a 0 1 periodic\nb 0 1\n")
    chain = read(root)
    assert priors(chain)[:2] == ["uniform on [0, 1], periodic", "uniform on [0, 1]"]
    assert_close(chain.x, X)
    assert chain.latex["b"] == "x_b"


@pytest.mark.parametrize("written_at", [1, 4])
def test_a_chain_is_cooled_whether_or_not_its_log_posterior_is_tempered(tmp_path, written_at):
    x = stats.norm.ppf(np.random.default_rng(0).permutation(np.arange(0.5, 2000)) / 2000)
    np.savez(tmp_path / "run.npz", a=x, logL=-2 * x**2, logP=-2 * x**2 / written_at - 3)
    chain = read(tmp_path / "run.npz", temperature=4)
    assert chain.mean(chain.x[:, 0] ** 2) ** 0.5 == pytest.approx(0.5, abs=1e-3)
