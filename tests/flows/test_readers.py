import anesthetic
import numpy as np
import pytest
from scipy import signal

from chains import REAL, chain_of, needs_real_chains, read, write_getdist
from hotloop.inputs import InputError
from support import assert_close

GENERATOR = np.random.default_rng(0)
X, WEIGHTS = GENERATOR.uniform(size=(300, 3)).round(6), GENERATOR.integers(1, 5, 300) * 1.0
LINES = ["a,b,c,weight", *(f"{a},{b},{c},{w}" for (a, b, c), w in zip(X, WEIGHTS, strict=True))]
CLEAN = "\n".join(LINES) + "\n"


def assert_is_the_chain(chain, rows=slice(None)):
    assert_close((chain.x, chain.weights), (X[rows], WEIGHTS[rows] / WEIGHTS[rows].sum()), 1e-12)


def priors(chain):
    return [str(prior) for prior in chain.priors]


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and a commented header": "# " + CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "typeset minus": CLEAN.replace(",4.0", ",40e\N{MINUS SIGN}1"),
    "capitals": CLEAN.upper(),
    "title": "My posterior, run 3\n\n" + CLEAN,
    "empty rows": ",,,\n" + CLEAN.replace("\n", "\n,,,\n\n", 5),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)),
    "text column": "\n".join(f"{line},{'ok' if i else 'note'}" for i, line in enumerate(LINES)),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=list(SPELLINGS))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_save_them(tmp_path, text, encoding):
    text = text.lstrip("\ufeff") if encoding == "utf-16" else text
    (tmp_path / "chain.csv").write_bytes(text.encode(encoding))
    assert_is_the_chain(read(tmp_path / "chain.csv"))
    assert read(tmp_path / "chain.csv", params=["c", "a"]).names == ("c", "a")


@pytest.mark.parametrize(
    ("arrays", "selection"),
    [
        ({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "Weights": WEIGHTS}, {}),
        ({"samples": X, "log_weight": np.log(WEIGHTS) - 5000}, {}),
        ({"x": X.T, "names": ["a", "b", "c"], "logwt": np.log(WEIGHTS), "weight": WEIGHTS}, {}),
        ({"samples": X, "cov": np.eye(3), "n": WEIGHTS}, {"weight": "n"}),
        ({"samples": X, "n": np.log(WEIGHTS)}, {"log_weight": "n"}),
    ],
)
def test_npz(tmp_path, arrays, selection):
    np.savez(tmp_path / "chain.npz", **arrays)
    assert_is_the_chain(read(tmp_path / "chain.npz", **selection))


def test_a_pickle_is_never_opened(tmp_path):
    np.savez(tmp_path / "chain.npz", samples=X.astype(object))
    with pytest.raises(InputError, match="real numbers, not object"):
        read(tmp_path / "chain.npz")


@pytest.mark.parametrize("name", ["a+b", "run(1)", "v1.2"])  # anesthetic 231
def test_a_root_its_folder_or_a_file_beside_it(tmp_path, monkeypatch, name):
    write_getdist(tmp_path / name, X, WEIGHTS, numbers=(1, 3, 4))  # getdist 48
    monkeypatch.chdir(tmp_path)
    for path in (name, ".", f"{name}.paramnames"):
        assert_is_the_chain(read(path))
    assert_is_the_chain(read(f"{name}_3.txt"), slice(100, 200))


def test_burn_in_and_test_chains(tmp_path):
    root = write_getdist(tmp_path / "run", X, WEIGHTS, numbers=(1, 3))
    for burn_in in (0.2, "20%", 30):
        chain = read(root, burn_in=burn_in, test_chains=[3])
        assert_is_the_chain(chain, slice(30, 150))
        assert_is_the_chain(chain.test, slice(180, 300))
    with pytest.raises(InputError, match="chain 2, which has no rows"):
        read(root, test_chains=[2])
    with pytest.raises(InputError, match="leave no rows"):
        read(root, burn_in=150)


@pytest.mark.parametrize("layout", ["3-D", "flat", "flat, labelled", "by walker"])
def test_emcees_walkers_in_any_layout(tmp_path, layout):
    noise = np.random.default_rng(0).normal(size=(1000, 32, 4))
    x, walkers = signal.lfilter([1], [1, -0.97], noise, axis=0), np.tile(np.arange(32), (1000, 1))
    x[:200] += 100
    arrays = {
        "3-D": {"samples": x},
        "flat": {"samples": x.reshape(-1, 4)},
        "flat, labelled": {"samples": x.reshape(-1, 4), "walker": walkers.ravel()},
        "by walker": {"samples": x.swapaxes(0, 1).reshape(-1, 4), "walker": walkers.T.ravel()},
    }
    np.savez(tmp_path / "chain.npz", **arrays[layout])
    chain = read(tmp_path / "chain.npz", burn_in=0.2)
    assert_close(chain.x, x[200:].swapaxes(0, 1).reshape(-1, 4))
    assert chain.effective_size == pytest.approx(25_600 * 0.03 / 1.97, rel=0.35)


def test_chains_that_disagree_and_a_prior_that_cannot_be_theirs():
    numbers = np.arange(300) // 100
    assert not chain_of(X, extra={"chain": numbers}, priors={"a": {"mean": 0, "std": 1}}).warnings
    assert "chains disagree" in chain_of(X + numbers[:, None], extra={"chain": numbers}).unconverged
    assert "reweights nothing" in chain_of(X, priors={"a": {"mean": 9, "std": 1}}).warnings[0]


def test_a_chain_that_an_editor_saved(tmp_path):
    root = write_getdist(tmp_path / "run", X, WEIGHTS)
    for file in tmp_path.iterdir():
        file.write_bytes((file.read_text() + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    assert_is_the_chain(read(root))


def test_a_last_line_cut_short_is_named(tmp_path):
    root = write_getdist(tmp_path / "run", X, WEIGHTS)
    with (tmp_path / "run_1.txt").open("a") as file:
        file.write("1 2.5")
    with pytest.raises(InputError, match=r"row 301.*cut short"):
        read(root)


def test_ranges_are_uniform_priors_unless_another_is_declared(tmp_path):
    root = write_getdist(tmp_path / "run", X, WEIGHTS, names=["a", "b", "c*"])
    (tmp_path / "run.ranges").write_text("a 0 2\nb 0 N\nc -1 1\nfixed 3 3\n")
    chain = read(root)
    assert priors(chain) == ["uniform on [0, 2]", "unknown on [0, inf]"]
    assert "run.ranges were taken as uniform priors for a." in chain.notes[0]
    assert "derived parameter (c)" in read(root, params=["c"]).cuts[0]

    chain = read(root, priors={"a": {"mean": 1, "std": 2}, "b": None})
    assert (priors(chain), chain.notes) == (["Gaussian 1 ± 2 on [0, 2]", "unknown"], [])
    (tmp_path / "run.inputparams").write_text("#prior[a] = 5 5\nprior[b] = 0.5 0.1\n")
    assert priors(read(root)) == ["uniform on [0, 2]", "Gaussian 0.5 ± 0.1 on [0, inf]"]


def test_montepythons_bounds(tmp_path):
    root = write_getdist(tmp_path / "2020-01-01_300_", X, WEIGHTS)
    (tmp_path / "log.param").write_text(
        "data.parameters['a'] = [0.5, -1, None, 0.1, 1, 'cosmo']\n"
        "data.parameters['b'] = [0.5, -1.0, 1, 0.1, 1, 'nuisance']  # a comment\n"
        "data.parameters['c'] = [0, None, None, 0, 1, 'derived']\n"
    )
    assert priors(read(root)) == ["unknown", "uniform on [-1, 1]"]


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        ("{min: 0, max: 1e1}", "uniform on [0, 10]"),
        ("[0, 2]", "uniform on [0, 2]"),
        ("{loc: -1, scale: 3}", "uniform on [-1, 2]"),
        ("{dist: norm, loc: 1, scale: 2}", "Gaussian 1 ± 2"),
        ("{dist: halfnorm, scale: 2}", "Gaussian 0 ± 2 on [0, inf]"),
        ("{dist: loguniform, a: 1e-8, b: 1}", "loguniform on [1e-08, 1]"),
        ("{dist: beta, a: 2, b: 2}", "beta(a=2, b=2) on [0, 1]"),
        ("{dist: beta, a: 2, b: 2, min: 0, max: 3}", "beta(a=2, b=2, loc=0, scale=3) on [0, 3]"),
        ("{dist: truncnorm, loc: 1, scale: 2, min: 0, max: 3}", "Gaussian 1 ± 2 on [0, 3]"),
        ("{min: 0, max: 1, periodic: true}", "uniform on [0, 1], periodic"),
        ("{dist: my_own}", "unknown"),
    ],
)
def test_cobayas_priors_are_read_and_its_yaml_runs_no_code(tmp_path, prior, expected):
    table = np.column_stack([WEIGHTS, X[:, 0], X, X[:, 1]])
    np.savetxt(tmp_path / "run.2.txt", table, header="weight minuslogpost a b c chi2")
    (tmp_path / "run.updated.yaml").write_text(
        f"likelihood: {{mine: !!python/object/apply:os.mkdir ['{tmp_path}/ran']}}\n"
        f"params: {{a: {{prior: {prior}}}, b: {{min: 0}}, c: null, fixed: 3}}\n"
    )
    assert priors(read(tmp_path / "run")) == [expected]
    chain = read(tmp_path / "run", params=["a", "b", "c"])
    assert_is_the_chain(chain)
    assert priors(chain)[1:] == ["unknown on [0, inf]", "unknown"]
    assert not (tmp_path / "ran").exists()


def nested_run(live=50, dead=400):
    """A Gaussian in one dimension, under a uniform prior on ±5: points, logL and birth logL."""
    generator = np.random.default_rng(1)
    points, births, rows = generator.uniform(-5, 5, live), np.full(live, -np.inf), []
    for _ in range(dead):
        worst = abs(points).argmax()
        rows.append([points[worst], -(points[worst] ** 2) / 2, births[worst]])
        points[worst], births[worst] = generator.uniform(-1, 1) * points[worst], rows[-1][1]
    return np.array(rows), np.column_stack([points, -(points**2) / 2, births])


def test_nested_formats_agree(tmp_path):
    dead, live = nested_run()
    np.savetxt(tmp_path / "pc_dead-birth.txt", dead)
    np.savetxt(tmp_path / "pc_phys_live-birth.txt", live)
    np.savetxt(tmp_path / "mn-dead-birth.txt", np.pad(dead, ((0, 0), (0, 2))))
    np.savetxt(tmp_path / "mn-phys_live-birth.txt", np.pad(live, ((0, 0), (0, 1))))
    np.savetxt(tmp_path / "old-ev.dat", np.pad(dead, ((0, 0), (0, 1))))
    np.savetxt(tmp_path / "old-phys_live.points", live)
    (tmp_path / "pc.paramnames").write_text("x0 x\n")
    samples = anesthetic.read_chains(tmp_path / "pc")
    samples.to_csv(tmp_path / "saved.csv")
    like_dynesty = {
        "logl": samples.logL,
        "logz": np.full(450, samples.logZ()),
        "information": range(450),
    }
    np.savez(
        tmp_path / "plain", samples=np.c_[samples.x0], weights=samples.get_weights(), **like_dynesty
    )

    for name in ("pc", "pc_dead-birth.txt", "mn-", "old-", "saved.csv", "plain.npz"):
        chain = read(tmp_path / name)
        assert (chain.names, chain.correlated) == (("x0",), False)
        assert np.median(chain.live) == pytest.approx(50, abs=1)
        assert_close(chain.weights, samples.get_weights() / samples.get_weights().sum())
        assert chain.log_evidence == pytest.approx(-1.38, abs=0.3)
        with pytest.raises(InputError, match="nested run has no burn-in"):  # getdist 27
            read(tmp_path / name, burn_in=0.3)
    with pytest.raises(InputError, match="which holds mn-, old-, pc"):
        read(tmp_path)


@pytest.mark.parametrize("labels", [None, ["$a$", "$b$", "$c$"]])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
        lambda text: text.replace(",", ", ").replace("weights", "Weights"),
        lambda text: "My chain\n\n" + text.replace("\n", "\n,,,,\n"),
    ],
)
def test_anesthetics_csv_as_a_spreadsheet_saves_it(tmp_path, saved, labels):
    samples = anesthetic.MCMCSamples(X, columns=["a", "b", "c"], weights=WEIGHTS, labels=labels)
    (tmp_path / "run.csv").write_text(saved(samples.to_csv()), newline="")
    chain = read(tmp_path / "run.csv")
    assert chain.names == ("a", "b", "c")
    assert_is_the_chain(chain)


def test_a_typographic_minus_is_a_number_in_the_first_row_too(tmp_path):
    rows = [",".join(f"\N{MINUS SIGN}{x}" for x in row) for row in X]
    for header in ([], ["a,b,c"]):
        (tmp_path / "run.csv").write_text("\n".join(header + rows), encoding="utf-8")
        assert_close(read(tmp_path / "run.csv").x, -X, 1e-12)


def test_a_chain_with_carriage_returns_alone(tmp_path):
    root, file = write_getdist(tmp_path / "run", X, WEIGHTS), tmp_path / "run_1.txt"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r"))
    assert_is_the_chain(read(root))


def test_rows_of_no_weight_have_no_effect(tmp_path):  # anesthetic 84
    root = write_getdist(tmp_path / "run", X, WEIGHTS)
    file = tmp_path / "run_1.txt"
    file.write_text("0 inf 1e30 nan -7\n" * 10 + file.read_text())
    assert_is_the_chain(read(root, priors={"c": [0, 1]}))


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("x", "weights", "selection", "message"),
    [
        (X, changed(WEIGHTS, 4, -1), {}, "weight is negative in row 5"),
        (X, changed(WEIGHTS, [0, 9], np.nan), {}, "weight is NaN, or missing in rows 1, 10"),
        (X, 0 * WEIGHTS, {}, "no row has any weight"),
        (X, changed(WEIGHTS, 4, 1e5), {}, "too few effective samples.*worth 1.0"),
        (X[:9], None, {}, "too few effective samples"),
        (changed(X, np.s_[:, 1], 3), None, {}, "b is constant"),
        (changed(X, np.s_[:, 2], X[:, 0]), None, {}, "one of a, c duplicates"),
        (changed(X, np.s_[:, 2], 1e-9 * X[:, 0] - 2e-9 * X[:, 1]), None, {}, "a, b, c.*linear"),
        (changed(X, np.s_[:, 0], WEIGHTS), None, {}, "a takes only 4 values"),
        (changed(X, np.s_[7, 1], np.inf), None, {}, "b is not a finite number in row 8"),
        (changed(X, np.s_[2:4, 0], 5), None, {"priors": {"a": [0, 1]}}, "rows 3, 4"),  # flowjax 147
        (X, None, {"priors": {"d": [0, 1]}}, "priors names d, which is no column"),
        (X, None, {"clusters": "mode"}, "clusters names mode, which is no column"),
    ],
)
def test_faults_are_named(x, weights, selection, message):
    with pytest.raises(InputError, match=message):
        chain_of(x, weights, **selection)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (CLEAN.replace(LINES[3], "#N/A,0.1,0.2,1"), "a is not a finite number in row 3"),
        (CLEAN.replace("\n0.", "\n1 000."), "a is not a finite number.*has '1 000"),
        (CLEAN.replace("weight", "weight\nkg,m,s,none"), "lines 1 and 2 both look like its header"),
        ("a,b\n", "no row of numbers"),
        (CLEAN.replace("a,b,c", "a,b,a"), "more than one column is named a"),
        (CLEAN.replace(LINES[3], "0.1,oops,0.2,1"), "b is not a finite number in row 3"),
        (CLEAN.replace("a,b,c", "a,b,logw"), "logw and weight disagree"),
        (CLEAN.replace("a,b,c", "a,b"), "4 columns, but line 1 names 3"),
        ("\n".join(LINES[1:]).replace(",", " "), "no header"),
        ("\0\1\2", "neither a text table"),
    ],
    ids=range(11),
)
def test_faulty_tables_are_named(tmp_path, text, message):
    (tmp_path / "chain.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "chain.txt")


@needs_real_chains
@pytest.mark.parametrize(
    ("path", "burn_in", "sampled", "first_mean"),
    [
        ("planck18_cosmomc/Planck18TTTEEE", 0, 6, 0.02252585),
        ("des_shear_cobaya/DES_shear", 0, 15, 2.664825),
        ("planck_montepython/2019-01-24_200000_", 0, 21, 2.226563),
        ("planck_montepython", 0.3, 21, 2.228045),
        ("toy_polychord/pc_250", 0, 5, 0.000433377),
        ("toy_anesthetic_csv/bj.csv", 0, 5, 0.0006924406),
    ],
)
def test_real_chains(path, burn_in, sampled, first_mean):
    chain = read(REAL / path, burn_in=burn_in)
    assert len(chain.names) == sampled
    assert chain.mean(chain.x[:, 0]) == pytest.approx(first_mean, rel=1e-6)
