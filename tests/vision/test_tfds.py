"""The real TFDS, downloading small stand-ins for the real archives from a loopback server."""

import functools
import gzip
import io
import json
import logging
import socket
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.image_classification import cifar, mnist

from hotloop.compilation import set_compilation_cache
from hotloop.inputs import InputError
from hotloop.tools.images import evaluate
from hotloop.vision import saved
from hotloop.vision.data import Examples, load_idx, load_tfds
from hotloop.vision.data import tfds as reader
from hotloop.vision.data.tensorflow import download, patches
from hotloop.vision.data.tensorflow.records import TFRecordWriter, read_records
from hotloop.vision.models import MLP
from support import KEY, labelled_images, write_idx


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo
    others = []

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(host)
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    yield
    assert others == []


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    folder.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def assert_holds(examples, count, **shape):
    """TFDS shuffles what it prepares, but each image carries its row number."""
    images, labels = labelled_images(count, **shape)
    order = examples.images[:, 0, 1, 0].argsort()
    np.testing.assert_array_equal(examples.images[order].reshape(images.shape), images)
    np.testing.assert_array_equal(examples.labels[order], labels)


@pytest.mark.parametrize("builder", [mnist.MNIST, mnist.FashionMNIST, mnist.KMNIST])
def test_the_mnist_family_prepares(site, tmp_path, monkeypatch, builder):
    folder, url = site
    write_idx(folder)
    monkeypatch.setattr(builder, "URL", url)
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 30)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 9)

    data = load_tfds(builder.name, str(tmp_path / "tfds"), valid=0)
    assert len(data.classes) == 10
    assert_holds(data.train, 30)
    assert_holds(data.test, 9)

    monkeypatch.setattr(reader, "prepared_builder", None)  # so only the cache can answer
    assert_holds(load_tfds(builder.name, str(tmp_path / "tfds"), valid=0).train, 30)


def test_jobs_that_meet_an_unprepared_set_prepare_it_once(site, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "hotloop")
    folder, url = site
    write_idx(folder)
    monkeypatch.setattr(mnist.MNIST, "URL", url)
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 30)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 9)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(load_tfds, "mnist", str(tmp_path / "tfds"), valid=0) for _ in range(3)]
    for job in jobs:
        assert_holds(job.result().train, 30)
    assert caplog.text.count("Downloading and preparing mnist") == 1


@pytest.mark.parametrize(
    ("subset", "first", "last", "count"), [("balanced", 0, "t", 47), ("letters", 1, "Z", 26)]
)
def test_emnist_is_upright_and_has_its_classes(
    site, tmp_path, monkeypatch, subset, first, last, count
):
    folder, url = site
    files = write_idx(tmp_path / "idx", prefix=f"emnist-{subset}-", test="test")
    for file in files.glob("*labels*"):
        content = gzip.decompress(file.read_bytes())
        file.write_bytes(gzip.compress(content[:8] + bytes(x + first for x in content[8:])))
    with zipfile.ZipFile(folder / "gzip.zip", "w") as archive:
        for file in files.iterdir():
            archive.write(file, f"gzip/{file.name}")
    monkeypatch.setattr(mnist.EMNIST, "URL", url + "gzip.zip")
    monkeypatch.setattr(mnist.EMNIST.builder_configs[subset], "train_examples", 30)
    monkeypatch.setattr(mnist.EMNIST.builder_configs[subset], "test_examples", 9)

    from_tfds = functools.partial(load_tfds, f"emnist/{subset}", str(tmp_path / "tfds"), valid=0)
    from_idx = functools.partial(load_idx, str(files), valid=0)
    for data in (from_tfds(), from_tfds(stream=True), from_idx()):
        assert (len(data.classes), data.classes[-1]) == (count, last)
        images, labels = data.train
        assert_holds(Examples(np.asarray(images).swapaxes(1, 2), labels), 30)
    for images, labels in (from_tfds(upright=False).train, from_idx(upright=False).train):
        assert_holds(Examples(images, labels - first), 30)


@pytest.mark.parametrize(("builder", "classes"), [(cifar.Cifar10, 10), (cifar.Cifar100, 100)])
def test_cifar_prepares(site, tmp_path, monkeypatch, builder, classes):
    folder, url = site
    info = builder(data_dir=tmp_path / "unused")._cifar_info._replace(url=url + "cifar.tar.gz")
    monkeypatch.setattr(builder, "_cifar_info", info)

    def records(count):
        images, labels = labelled_images(count, side=32, channels=(3,))
        coarse = [np.full(count, 19)] * (len(info.label_keys) - 1)
        planes = images.transpose(0, 3, 1, 2).reshape(count, -1)
        return np.column_stack([*coarse, labels, planes]).astype(np.uint8)

    files = {info.test_files[0]: records(9).tobytes()}
    for name, part in zip(
        info.train_files, np.split(records(30), len(info.train_files)), strict=True
    ):
        files[name] = part.tobytes()
    for name in info.label_files:
        files[name] = "\n".join(
            f"c{n}" for n in range(20 if "coarse" in name else classes)
        ).encode()
    with tarfile.open(folder / "cifar.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(info.prefix + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

    data = load_tfds(builder.name, str(tmp_path / "tfds"), valid=0)
    assert data.classes == [f"c{n}" for n in range(classes)]
    assert_holds(data.train, 30, side=32, channels=(3,))


def prepare(root, file_format="array_record", splits=None, labelled=True):
    """A user's own set, whose builder is not registered when it is read."""
    splits = splits or {"train": 30, "test": 9}
    with tfds.core.registered.skip_registration():

        class Shapes(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {
                    "photo": tfds.features.Image(shape=(None, None, 3)),
                    "kind": tfds.features.ClassLabel(names=["disc", "ring", "star"]),
                }
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, dl_manager):
                return {name: self._generate_examples(name) for name in splits}

            def _generate_examples(self, split):
                images, labels = labelled_images(splits[split], side=8, channels=(3,))
                for row, (image, label) in enumerate(zip(images, labels, strict=True)):
                    kind = label if labelled or split != "test" else -1
                    yield row, {"photo": Image.fromarray(image), "kind": kind}

    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
    with patches.preparing(root / "partial"):
        Shapes(data_dir=root, file_format=file_format).download_and_prepare(download_config=config)
    return str(root)


both_formats = pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])


@pytest.mark.slow
def test_evaluate_reads_a_prepared_set(tmp_path, monkeypatch):
    dataset = load_tfds("shapes", path := prepare(tmp_path), download=False)
    model, out = MLP(3, ()), tmp_path / "out"
    variables = model.init(KEY, dataset.example)
    saved.save(model, variables, replace(dataset, classes=dataset.classes[::-1]), tmp_path)
    data = "data=tfds", "data.name=shapes", f"data.path={path}", "data.download=false"
    monkeypatch.setattr("sys.argv", ["evaluate", str(tmp_path), *data, f"--out={out}"])
    evaluate.main()
    logs = np.asarray(jax.nn.log_softmax(model.apply(variables, dataset.test.images)))
    loss = json.loads((out / "evaluation.json").read_text())["loss"]
    assert loss == pytest.approx(-logs[np.arange(9), 2 - dataset.test.labels].mean(), rel=1e-4)
    set_compilation_cache(False)


@both_formats
def test_a_prepared_set_loads_with_slices_across_shards(tmp_path, file_format):
    path = prepare(tmp_path, file_format)
    whole = load_tfds("shapes", path, valid=0, download=False)
    assert whole.classes == ["disc", "ring", "star"]
    assert_holds(whole.train, 30, side=8, channels=(3,))

    sliced = load_tfds("shapes:1.*.*", path, "train[4:25]", "train[90%:]+train[:2]", valid=0)
    np.testing.assert_array_equal(sliced.train.images, whole.train.images[4:25])
    np.testing.assert_array_equal(sliced.test.images, whole.train.images[[27, 28, 29, 0, 1]])


@both_formats
def test_a_streamed_set_is_the_resident_one(tmp_path, file_format):
    arguments = "shapes", prepare(tmp_path, file_format), "train[4:25]+train[27:]"
    resident = load_tfds(*arguments)
    for _ in ("indexed", "from the cached index"):
        streamed = load_tfds(*arguments, stream=True)
        for split in ("train", "valid", "test"):
            images, labels = getattr(streamed, split)
            assert not isinstance(images, np.ndarray)
            np.testing.assert_equal((np.asarray(images), labels), tuple(getattr(resident, split)))


def test_tfrecords_match_tensorflows_own(tmp_path):
    # What tf.io.TFRecordWriter of TensorFlow 2.22 writes for these two records.
    records, expected = (
        [b"hot", b"loop"],
        bytes.fromhex(
            "0300000000000000b099490e686f74be4abab70400000000000000424552046c6f6f70d675d6b2"
        ),
    )
    path = tmp_path / "two.tfrecord"
    with TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    assert path.read_bytes() == expected
    assert list(read_records(SimpleNamespace(filename=path, skip=0, take=2))) == records


@both_formats
def test_a_truncated_shard_is_named(tmp_path, file_format):
    path = prepare(tmp_path, file_format)
    (shard,) = tmp_path.rglob("shapes-train*-00001-of-*3")
    shard.write_bytes(shard.read_bytes()[:700])
    with pytest.raises(InputError, match=f"{shard.name} is truncated"):
        load_tfds("shapes", path)


@pytest.mark.parametrize(
    ("splits", "labelled", "expected"),
    [
        ({"train": 30}, True, [21, 3, 6]),
        ({"train": 30, "validation": 5, "test": 9}, True, [30, 5, 9]),
        ({"train": 30, "validation": 5, "test": 9}, False, [27, 3, 5]),
    ],
)
def test_missing_and_unlabelled_splits_are_made_up_for(tmp_path, splits, labelled, expected):
    data = load_tfds("shapes", prepare(tmp_path, splits=splits, labelled=labelled), split="count")
    assert [len(part.labels) for part in (data.train, data.valid, data.test)] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "mnsit"}, "no data set named mnsit"),
        ({"name": "huggingface:mnist"}, "should be like"),
        ({"name": "mnist", "download": False}, "not prepared"),
        ({"name": "emnist/nope"}, "nope"),
        ({"name": "clic"}, "no single label"),
        ({"train_split": "trian"}, "'trian' of shapes, which has train, test"),
        ({"train_split": "train[:x]"}, r"cannot read the split 'train\[:x\]'"),
        ({"train_split": "train[5:5]"}, "is empty"),
        ({"test_split": "train[:3]"}, "share examples"),
        ({"train_split": "all"}, "share examples"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_tfds(**{"name": "shapes", "path": prepare(tmp_path)} | options)


def test_a_prepared_set_chooses_no_module_to_import(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    (file,) = Path(prepare(tmp_path)).rglob("features.json")
    file.write_text(
        file.read_text().replace("tensorflow_datasets.core.features.image_feature", "planted")
    )
    with pytest.raises(InputError, match="names the module planted"):
        load_tfds("shapes", str(tmp_path))
    assert "planted" not in sys.modules


def test_a_path_that_looks_like_a_bucket_is_local(monkeypatch):
    monkeypatch.setattr(tfds.core.read_only_builder, "builder_from_files", pytest.fail)
    with pytest.raises(InputError, match="not prepared"):
        load_tfds("mnist", "/gs/bucket", download=False)


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_a_download_gives_up_when_no_server_answers(tmp_path, monkeypatch, listening):
    monkeypatch.setattr(download, "TIMEOUT_S", (0.2, 0.2))
    monkeypatch.setattr(download, "PAUSES_S", (0, 0))
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        monkeypatch.setattr(mnist.MNIST, "URL", f"http://127.0.0.1:{dead.getsockname()[1]}/")
        with pytest.raises(InputError, match="cannot download mnist: the network is down"):
            load_tfds("mnist", str(tmp_path))
