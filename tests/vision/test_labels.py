"""Labels from a CSV file."""

import logging
import os
import subprocess
import sys

import pytest

from hotloop.inputs import InputError
from hotloop.vision.data import load_folder
from pictures import classes_by_pixels, fill, pixels_of, save_noise, sizes

NUMBERS = range(12)


def animal(number):
    return ("cat", "dog", "emu")[number % 3]


def table(header, row, separator=",", end="\n"):
    lines = [header, *(row(n) for n in NUMBERS)]
    return "".join(line.replace(",", separator) + end for line in lines if line)


def plain(n):
    return f"{n}.png,{animal(n)}"


CLEAN = table("file,label", plain)
SAVED_AS = {
    "clean": CLEAN,
    "no header": table("", plain),
    "semicolons and CR LF": table("File,Label", plain, ";", "\r\n"),
    "tabs": table("file,label", plain, "\t"),
    "BOM, title and empty rows": "\N{BOM}My animals\n\n" + table("file,label", plain, end="\n,\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Kaggle's ids": table("id,breed", lambda n: f"{n},{animal(n)}"),
    "label first": table("class,image", lambda n: f"{animal(n)},{n}.PNG"),
    "pandas' index": table(",file,kind", lambda n: f"{11 - n},{plain(n)}"),
    "paths from Windows": table("path,label", lambda n: rf"C:\x\train_images\{plain(n)}"),
    "a name and a number": table("file,label,class_id", lambda n: f"{plain(n)},{n % 3}"),
    "one case astray": CLEAN.replace("cat", "Cat", 1),
    "a full stop and a wide letter": CLEAN.replace("cat", "cat.", 1).replace("dog", "\uff44og", 1),
    "Roboflow's one-hot": table(
        "filename, cat, dog, emu", lambda n: f"{n}.png, {('1,0,0', '0,1,0', '0,0,1')[n % 3]}"
    ),
    "Label Studio": table(
        "annotation_id,annotator,choice,id,image",
        lambda n: f"{11 - n},1,{animal(n)},{n},/data/upload/1/0a1b2c3d-{n}.png",
    ),
}


@pytest.fixture
def load(tmp_path):
    """A competition's layout: its test images have no labels."""
    fill(tmp_path, "train_images", count=12)
    save_noise(tmp_path, "test_images/90.png", "test_images/91.png")
    (tmp_path / "sample_submission.csv").write_text("file,label\n90.png,cat\n91.png,dog\n")

    def load(text, **options):
        (tmp_path / "train.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_folder(str(tmp_path), **options)

    return load


def truth(root, numbers=NUMBERS):
    return {pixels_of(root / f"train_images/{n}.png"): animal(n) for n in numbers}


@pytest.mark.parametrize("name", SAVED_AS)
def test_the_same_labels_however_they_were_saved(load, tmp_path, caplog, name):
    assert classes_by_pixels(load(SAVED_AS[name])) == truth(tmp_path)
    assert "2 images have no label" in caplog.text


def test_rows_without_an_image_or_a_label_are_counted(load, tmp_path, caplog):
    data = load(CLEAN.replace("\n0.png,cat", "\n0.png,") + "lost.png,dog\n")
    assert classes_by_pixels(data) == truth(tmp_path, NUMBERS[1:])
    assert "3 images have no label" in caplog.text
    assert "name no image here, such as 'lost.png'" in caplog.text


def test_a_column_or_a_second_file_gives_the_splits(load, tmp_path):
    data = load(table("file,label,split", lambda n: f"{plain(n)},{'test' if n > 8 else 'train'}"))
    assert set(map(bytes, data.test.images)) == set(truth(tmp_path, [9, 10, 11]))
    (tmp_path / "test.csv").write_text("file,label\n90.png,emu\n91.png,cat\n")
    assert load(CLEAN).test.labels.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("file,kind,site", lambda n: f"{plain(n)},x{n % 2}"), "which of kind, site"),
        (CLEAN + "0.png,dog\n", "labelled both 'cat' and 'dog'"),
        (CLEAN + "0.png,cat,black\n", "2 columns, but a row with 3"),
        (table("file,cat,dog", lambda n: f"{n}.png,1,{n % 2}"), "several classes"),
        (table("file,label", lambda n: f"{n}.png,cat"), "fewer than two classes"),
    ],
    ids=range(5),
)
def test_a_doubtful_table_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_the_user_chooses_the_column(load):
    text = table("file,kind,Site", lambda n: f"{plain(n)},x{n % 2}")
    assert load(text, label_column="site").classes == ["x0", "x1"]


def test_a_table_that_contradicts_the_folders_needs_a_choice(tmp_path):
    path = save_noise(tmp_path, *(f"{'ab'[n % 2]}/{n}.png" for n in NUMBERS))
    (tmp_path / "labels.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=r"are the classes the folders \(a, b\), or in"):
        load_folder(path)
    assert load_folder(path, labels="folders").classes == ["a", "b"]
    assert load_folder(path, labels="labels.csv").classes == ["cat", "dog", "emu"]


def test_a_whole_number_is_one_class_with_or_without_decimals(load):
    data = load(table("file,label", lambda n: f"{n}.png,{n % 2}{'.0' * (n > 8)}"))
    assert data.classes == ["0", "1"]


def test_names_that_an_upload_has_changed_are_found(tmp_path):
    path = save_noise(tmp_path, *(f"images/my cat ({n}).png" for n in NUMBERS))
    rows = table("image,choice", lambda n: f"/data/upload/1/0a1b2c3d-my_cat_{plain(n)}")
    (tmp_path / "export.csv").write_text(rows)
    assert sum(sizes(load_folder(path))) == 12


def one_hot(n, marks="01"):
    return ",".join(marks[n % 3 == column] for column in range(3))


@pytest.mark.parametrize("marks", ["01", ("0.0", "1.0"), ("False", "True"), ("", "1")])
@pytest.mark.parametrize("names", ["x,y,z", "other,target,third", "bus,car,train"])
def test_one_hot_classes_may_have_any_name(load, names, marks):
    data = load(table(f"id,{names}", lambda n: f"{n},{one_hot(n, marks)}"))
    assert (data.classes, sum(sizes(data))) == (names.split(","), 12)


def test_further_columns_are_a_question_unless_one_has_a_usual_name(load, caplog):
    caplog.set_level(logging.INFO, "hotloop")

    def row(n):
        return f"{n},{animal(n)},{n % 4},{10 * (n % 5)}"

    with pytest.raises(InputError, match="which of animal, x, y is the class"):
        load(table("id,animal,x,y", row))
    assert load(table("id,label,x,y", row)).classes == ["cat", "dog", "emu"]
    assert "images from id; classes from label" in caplog.text

    text = table("id,a,b,c,age", lambda n: f"{n},{one_hot(n)},{20 + n % 2}")
    with pytest.raises(InputError, match=r"which of age, \[a,b,c\] is the class"):
        load(text)
    assert load(text, label_column=["a", "b", "c"]).classes == ["a", "b", "c"]


def held_out_numbers(data):
    names = data.holdout.catalog.names
    return sorted(int(names[row].stem) for row in data.holdout.rows["test"])


@pytest.mark.parametrize(
    ("name", "rest", "held"),
    [
        *(("is_valid", no, yes) for no, yes in (("no", "yes"), ("0.0", "1.0"), ("FALSCH", "WAHR"))),
        ("Is Test", "", "1"),
        ("is_train", "True", "False"),
        ("fold", "train", "test"),
        ("anything", "Training", "Validation"),
        ("Usage", "Training", "PublicTest"),
    ],
)
def test_a_column_that_looks_like_a_split_is_obeyed(load, name, rest, held):
    data = load(table(f"file,kind,{name}", lambda n: f"{plain(n)},{held if n > 8 else rest}"))
    assert held_out_numbers(data) == [9, 10, 11]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("partition", "012"),
        ("kfold", "012"),
        ("set", "012"),
        ("is_valid", ["no", "yes", "perhaps"]),
        ("split", ["train", "test", ""]),
    ],
)
def test_or_else_it_is_refused_until_the_user_says_what_it_means(load, name, values):
    text = table(f"file,label,{name}", lambda n: f"{plain(n)},{values[n // 4]}")
    with pytest.raises(InputError, match=rf"line \d+: is {name}=.* train, valid or test"):
        load(text)
    assert held_out_numbers(load(text, splits={"test": values[1]})) == [4, 5, 6, 7]
    assert load(text, split_column="none").parts() == load(CLEAN).parts()


def test_two_columns_of_splits_must_agree(load):
    text = table("file,label,is_valid,is_test", lambda n: f"{plain(n)},{5 < n < 9},{n > 8}")
    assert sizes(load(text)) == [6, 3, 3]
    text = table("file,label,is_test,split", lambda n: f"{plain(n)},{n > 8},train")
    with pytest.raises(InputError, match="line 11: is_test, split disagree"):
        load(text)
    assert held_out_numbers(load(text, split_column="IS_TEST")) == [9, 10, 11]
    with pytest.raises(InputError, match="has a column fold"):
        load(text, split_column="fold")


def test_a_stored_run_obeys_only_the_columns_that_it_did(load):
    text = table("file,label,fold", lambda n: f"{plain(n)},{'test' if n > 8 else 'train'}")
    assert load(text, split_column="by_name").parts() == load(CLEAN).parts()
    assert held_out_numbers(load(text.replace("fold", "set"), split_column="by_name")) == [
        9,
        10,
        11,
    ]


@pytest.mark.parametrize("labels", ["auto", "folders"])
@pytest.mark.parametrize("header", ["file,label,split", "file,note,split"])
def test_a_table_splits_class_folders_too(tmp_path, header, labels):
    path = save_noise(tmp_path, *(f"{animal(n)}/{n}.png" for n in NUMBERS))
    text = table(header, lambda n: f"{plain(n)},{'test' if n > 8 else 'train'}")
    (tmp_path / "all.csv").write_text(text)
    assert held_out_numbers(load_folder(path, labels=labels)) == [9, 10, 11]


@pytest.mark.parametrize("stray", [["3.png"], ["3.png", "6.png"]], ids=["open", "closed later"])
def test_an_unclosed_quote_is_refused_by_its_line(load, stray):
    text = CLEAN
    for name in stray:
        text = text.replace(f"{name},", f'{name},"')
    with pytest.raises(InputError, match="line 5: a quote is opened, and not closed"):
        load(text)


def test_a_note_may_have_several_lines(load, tmp_path):
    text = table("file,label,note", lambda n: f'{plain(n)},"seen\nagain"')
    assert classes_by_pixels(load(text)) == truth(tmp_path)


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:05}"])
def test_ids_that_a_spreadsheet_took_for_numbers_are_matched(tmp_path, spelling):
    path = save_noise(tmp_path, *(f"images/{n:03}.png" for n in NUMBERS))
    text = table("id,label", lambda n: f"{spelling.format(n)},{animal(n)}")
    (tmp_path / "labels.csv").write_text(text)
    expected = {pixels_of(tmp_path / f"images/{n:03}.png"): animal(n) for n in NUMBERS}
    assert classes_by_pixels(load_folder(path)) == expected


def test_a_name_that_cannot_be_matched_to_its_image_is_refused(load):
    with pytest.raises(InputError, match=r"line 12: '1E\+1' names no image, and no row names .*10"):
        load(CLEAN.replace("10.png", "1E+1"))


def test_a_repeated_row_is_counted(load, caplog):
    assert sum(sizes(load(CLEAN + "0.png,cat\n"))) == 12
    assert "1 rows of" in caplog.text and "name an image again" in caplog.text


def test_accents_are_read_from_windows_1252_under_an_ascii_locale(tmp_path):
    path = save_noise(tmp_path, *(f"images/é{n}.png" for n in NUMBERS))
    text = table("file,label", lambda n: f"é{n}.png,{('café', 'thé')[n % 2]}")
    (tmp_path / "labels.csv").write_bytes(text.encode("cp1252"))
    program = f"from hotloop.vision.data import *; print(ascii(load_folder({path!r}).classes))"
    locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=locale, text=True)
    assert printed.strip() == ascii(["café", "thé"])


def test_one_odd_cell_does_not_change_what_the_columns_are(load, tmp_path):
    text = table("id,cat,dog,emu,fold", lambda n: f"{n},{one_hot(n)},train")
    for same in (text + "Total,4,4,4\n", text.replace("\n0,1,", "\n0,1.00E+00,")):
        assert classes_by_pixels(load(same)) == truth(tmp_path)
    damaged = text.replace("\n3,1,", "\n3,#REF!,")
    with pytest.raises(InputError, match="line 5: a class is marked by neither 0 nor 1"):
        load(damaged)
    with pytest.raises(InputError, match=r"which of target, \[cat,target,emu\]"):
        load(damaged.replace("dog", "target"))


def test_named_splits_are_a_columns_values_or_else_folders(tmp_path):
    path = save_noise(tmp_path, *(f"{n % 2}/{n}.png" for n in NUMBERS))
    (tmp_path / "all.csv").write_text(table("file,partition", lambda n: f"{n}.png,{int(n > 8)}"))
    assert held_out_numbers(load_folder(path, splits={"train": "0", "test": "1"})) == [9, 10, 11]

    text = table("file,label,split", lambda n: f"{plain(n)},train")
    (tmp_path / "all.csv").write_text(text)
    data = load_folder(path, labels="all.csv", splits={"train": "0", "test": "1"})
    assert held_out_numbers(data) == [1, 3, 5, 7, 9, 11]


def test_a_table_named_for_a_split_splits_class_folders(tmp_path):
    path = save_noise(tmp_path, *(f"{animal(n)}/{n}.png" for n in NUMBERS))
    (tmp_path / "test.csv").write_text("file\n9.png\n10.png\n11.png\n")
    assert held_out_numbers(load_folder(path)) == [9, 10, 11]
