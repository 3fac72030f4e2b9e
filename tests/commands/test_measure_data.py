"""Each way of saving the same data gives the same examples, or a clear refusal."""

import argparse

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from riskbook_lib.commands.measure import cells as _measure_csv
from riskbook_lib.commands.measure import images as _measure_images
from riskbook_lib.commands.measure.data import load_data
from riskbook_lib.commands.measure.options import add_command
from riskbook_lib.commands.measure.tables import read_csv

CLEAN = "a,b,kind\n0.5,1200.25,café\n-2,3,dog\n1.75,4e-2,café\n6,7,dog\n"
X = [[0.5, 1200.25], [-2, 3], [1.75, 0.04], [6, 7]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()


def load(path, *arguments, models=()):
    parser = argparse.ArgumentParser()
    add_command(parser.add_subparsers())
    options = parser.parse_args(["measure", "a:b", str(path), *arguments])
    return load_data(options, models)


def read(tmp_path, content, *arguments, **options):
    file = tmp_path / "data.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_csv(file, *arguments, **options)


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": '"'
    + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": GERMAN.replace("1200", "1.200"),
    "spaced thousands": GERMAN.replace("1200", "1\u202f200"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Pets, by size\nExported 2024,,\n\n" + CLEAN,
    "title with a number": "Survey,2024\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "comments": "# " + CLEAN + "# the end\n",
    "no header": "\n".join(LINES[1:]),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row names": "\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)),
    "R's row names": "\n".join(f"{i},{s}" if i else s for i, s in enumerate(LINES)),
    "unnamed labels": CLEAN.replace("kind", ""),
    "wrapped header": CLEAN.replace("a,b,kind", '"a\n(mm)",b,'),
    "old Mac": CLEAN.replace("\n", "\r"),
    "numbered header": CLEAN.replace("a,b,kind", "0,1,label"),
    "labels first": "\n".join(
        ",".join(s.split(",")[i] for i in (2, 0, 1)) for s in LINES
    ),
    "typeset minus": CLEAN.replace("-2,", "\u22122,"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_csv_may_be_saved_in_many_ways(name, tmp_path):
    x, y, _ = read(tmp_path, SAME[name])
    assert x.tolist() == X
    assert y.tolist() == ["café", "dog"] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Müller", "€", "°C ½ µm", "œ’"])
def test_a_few_accents_are_enough_to_tell_the_encoding(name, encoding, tmp_path):
    _, y, _ = read(tmp_path, f"1,{name}\n2,z\n".encode(encoding))
    assert y.tolist() == [name, "z"]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "no examples"),
        (LINES[0], "no examples"),
        (CLEAN.replace("-2,3", "-2,"), "line 3, column b, is empty"),
        (CLEAN.replace("0.5,1200.25", "0.5,"), "line 2, column b, is empty"),
        (CLEAN.replace("0.5,", ","), "line 2, column a, is empty"),
        (CLEAN.replace("-2,3", "-2,NaN"), "line 3, column b, holds 'NaN'"),
        (CLEAN.replace("6,7,dog", "6,7,"), "line 5, column kind, is empty"),
        (CLEAN.replace("7,dog", "7,Dog"), "line 5.*'Dog', but elsewhere it is 'dog'"),
        (CLEAN.replace("-2,3", "-2,3,5"), "line 3 has 4 cells"),
        (CLEAN.replace("-2,3", "-2,3o"), "line 3, column b, holds '3o', which is not"),
        ("a,y\n" + "1,0\n2,1\nl,1\n" * 9, "line 4, column a, holds 'l', which is not"),
        ("a,y\n" + "5%,0\n9%,1\n" * 9, "holds '5%', which is not a number"),
        ("a,y\n" + "1 kg,0\n2 kg,1\n3 kg,1\n", "3 different texts.*--drop"),
        ("a,y\n" + "red,0\nRed,1\n" * 9, "'Red', but elsewhere it is 'red'"),
        ("a,b,y\n1,NA,0\n2,?,1\n", "no row is complete, and column b.*--drop"),
        ('"a\n(mm)",b,y\n1,2,0\n3,,1\n', "line 4, column b, is empty"),
        ("a,b,c,y\n1,0\n2,1\n", "column c is empty"),
        ("a,y\n1,5,0,\n2,5,1,\n", "the header on line 1 has 2 cells"),
        (CLEAN + CLEAN, "line 6 repeats the header"),
        (
            GERMAN.replace("-2;3", "-2.5;3"),
            "'-2.5', which is not a number with a decimal",
        ),
        ("a;y\n1,234;0\n2,500;1\n", "Give --decimal"),
        ("a,b\n0.1,0.2\n0.3,0.4\n", "Choose with --label: a, b"),
        (b"PK\3\4\0\0", "not a text file"),
    ],
)
def test_a_faulty_csv_is_refused_with_its_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=f"data.csv: .*{message}"):
        read(tmp_path, content)


def test_options_settle_what_is_unclear(tmp_path):
    content = "a;b\n0;1,234\n1;2,500\n"
    assert read(tmp_path, content, "A", "comma")[0].tolist() == [[1.234], [2.5]]
    assert read(tmp_path, content, "1", "point")[0].tolist() == [[1234], [2500]]
    with pytest.raises(ValueError, match="one of its 2 columns: a, b"):
        read(tmp_path, content, "c")


BIRDS = """species,island,mass,sex
Adelie,Dream,NA,NA
Adelie,Dream,3.7,male
Gentoo,Biscoe,5.1,female
Adelie,Biscoe,3.4,
Gentoo,Biscoe,5.6,male
Adelie,Dream,3.2,female
"""


def test_text_is_encoded_and_incomplete_rows_may_be_skipped(tmp_path):
    with pytest.raises(ValueError, match="Choose with --label"):
        read(tmp_path, BIRDS)
    with pytest.raises(ValueError, match=r"line 2, column mass.*--skip-incomplete"):
        read(tmp_path, BIRDS, "species")
    x, y, notes = read(tmp_path, BIRDS, "species", skip_incomplete=True)
    assert x.tolist() == [
        [0, 1, 3.7, 0, 1],
        [1, 0, 5.1, 1, 0],
        [1, 0, 5.6, 0, 1],
        [0, 1, 3.2, 1, 0],
    ]
    assert y.tolist() == ["Adelie", "Gentoo", "Gentoo", "Adelie"]
    said = " ".join(notes)
    assert "skipped: 2 of 6 (line 2, 5)" in said
    assert (
        "island was one-hot encoded, with an input for each of: Biscoe, Dream" in said
    )


def test_a_dropped_column_costs_no_rows(tmp_path):
    x, _, notes = read(tmp_path, BIRDS, drop=["SEX", "2"], skip_incomplete=True)
    assert x.tolist() == [[3.7], [5.1], [3.4], [5.6], [3.2]]
    assert "Columns left out: island, sex." in notes
    with pytest.raises(ValueError, match="--drop beak must pick one of its 4 columns"):
        read(tmp_path, BIRDS, drop=["beak"])
    with pytest.raises(ValueError, match="both pick column species"):
        read(tmp_path, BIRDS, "species", drop=["1"])


def test_skipping_does_not_hide_a_typo(tmp_path):
    with pytest.raises(ValueError, match="line 3, column mass, holds '3.7x'"):
        read(tmp_path, BIRDS.replace("3.7", "3.7x"), "1", skip_incomplete=True)


@pytest.mark.parametrize(
    "first, counts",
    [
        (range(1, 21), True),
        ([7 * i % 23 for i in range(20)], True),
        ([i % 7 for i in range(20)], False),
        ([i * i for i in range(20)], False),
        ([i / 4 for i in range(20)], False),
    ],
)
def test_a_row_counter_is_kept_but_pointed_out(first, counts, tmp_path):
    content = "".join(f"{n},0.5,{i // 10}\n" for i, n in enumerate(first))
    x, _, notes = read(tmp_path, content)
    assert x[:, 0].tolist() == list(first)
    assert ("column 1 seems to count the rows" in " ".join(notes)) == counts


@pytest.mark.parametrize(
    "classes, outputs, numbers",
    [
        ([3, 5, 8], [3], [0, 1, 2]),
        ([3, 5, 8], [10], [3, 5, 8]),
        ([3, 5, 8], [10, 3], [0, 1, 2]),
        ([2, 4], [1], [0, 1]),
    ],
)
def test_classes_are_renumbered_if_a_model_has_just_as_many_outputs(
    classes, outputs, numbers, tmp_path
):
    file = tmp_path / "data.csv"
    file.write_text("".join(f"{i},{label}\n" for i, label in enumerate(classes)) * 9)
    data = load(file, "--raw", models=[nn.Linear(1, count) for count in outputs])
    assert data.scored.y.tolist() == [numbers[i] for i in data.scored.x[:, 0]]
    note = "keep their numbers" if numbers == classes else f"1 = {classes[1]}"
    assert note in data.notes[-1]


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), (-1, 1), ("no", "yes")])
def test_a_csv_is_split_numbered_and_standardised(labels, tmp_path):
    file = tmp_path / "data.csv"
    file.write_text("".join(f"{i},7,{labels[i % 2]}\n" for i in range(30)))
    raw, data = load(file, "--raw"), load(file)
    rows = torch.cat([raw.scored.x, raw.held_out.x])[:, 0]
    assert sorted(rows.tolist()) == list(range(30)) and len(raw.scored.x) == 20
    assert torch.equal(torch.cat([data.scored.y, data.held_out.y]).long(), rows % 2)
    seen = rows[:20].double()
    expected = (rows[20:] - seen.mean()) / seen.std(correction=0)
    assert torch.allclose(data.held_out.x[:, 0], expected)
    assert not data.scored.x[:, 1].any()


@pytest.fixture
def pictures(tmp_path):
    """Colour images in a folder, and the same ones in an .npz file."""
    x = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
    y = ["cat"] * 3 + ["dog"] * 3
    for i, label in enumerate(y):
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[i]).save(tmp_path / "images" / label / f"{i}.png")
    (tmp_path / "images" / "cat" / "._0.png").write_text("a Mac's litter")
    np.savez(tmp_path / "images.npz", X=x, y=y)
    return tmp_path / "images"


def test_a_folder_and_an_archive_of_images_agree(pictures):
    folder, archive = load(pictures), load(pictures.with_suffix(".npz"))
    assert folder.scored.x.shape == (4, 3, 5, 7)
    assert all(map(torch.equal, folder.scored, archive.scored))
    assert folder.scored.x.std((0, 2, 3), correction=0).tolist() == pytest.approx(
        [1] * 3
    )


def test_odd_images_are_named(pictures, monkeypatch):
    odd = pictures / "dog" / "odd.png"
    Image.new("L", (9, 9)).save(odd)
    with pytest.raises(ValueError, match="odd.png is 9 x 9.*--resize"):
        load(pictures)
    assert load(pictures, "--resize", "4").scored.x.shape == (5, 3, 4, 4)
    monkeypatch.setattr(_measure_images, "MOST_PIXELS", 80)
    with pytest.raises(ValueError, match="odd.png cannot be read.*over 80 pixels"):
        load(pictures)
    odd.write_text("no picture")
    with pytest.raises(ValueError, match="odd.png cannot be read"):
        load(pictures)
    with pytest.raises(ValueError, match="a subfolder for each class"):
        load(pictures / "dog")


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"a": [1], "b": [2]}, "arrays named x and y.*but has: a, b"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "Object arrays cannot be loaded"),
        ({"x": [[1.0], [np.nan]], "y": [0, 1]}, r"x\[1\] holds NaN"),
        ({"x": [[1.0], [2.0]], "y": [0, 1, 0]}, r"2 examples.*shape \(3,\)"),
        ({"x": [[1.0], [2.0]], "y": [0.5, 1]}, "whole numbers"),
        ({"x": [[1.0], [2.0]], "y": [1, 1]}, "two classes"),
        ({"x": [], "y": []}, "no examples"),
    ],
)
def test_a_faulty_archive_is_refused_with_its_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "data.npz")


def test_a_file_past_its_limit_is_refused_unread(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "data.npz", x=np.zeros(2**18), y=[0])
    monkeypatch.setattr("riskbook_lib.commands.measure.data.MOST_NPZ_BYTES", 2**20)
    with pytest.raises(ValueError, match="unpacks to over"):
        load(tmp_path / "data.npz")
    monkeypatch.setattr(_measure_csv, "MOST_CELLS", 100)
    with pytest.raises(ValueError, match="one line has 51 cells"):
        read(tmp_path, CLEAN + 50 * ",")
    monkeypatch.setattr(_measure_csv, "MOST_CSV_BYTES", 20)
    with pytest.raises(ValueError, match="may have at most"):
        read(tmp_path, CLEAN)
