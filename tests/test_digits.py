"""Which files `load_digits` reads. Each set here holds one digit, so the labels tell which was read."""

import numpy as np
import pytest

import jaxsim as js


def write_set(folder, digit, part="train", nested=False):
    for name, shape in ((f"{part}-images-idx3-ubyte", (2, 28, 28)), (f"{part}-labels-idx1-ubyte", (2,))):
        path = folder / name / name if nested else folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
        path.write_bytes(header + np.full(shape, digit, np.uint8).tobytes())


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("part", ["train", "t10k"])
def test_the_named_folder_wins_over_those_below_it(part, nested, tmp_path):
    write_set(tmp_path, 1, part, nested)
    write_set(tmp_path / "fashion", 2)
    assert js.load_digits(tmp_path)[1].tolist() == [1, 1]
    assert js.load_digits(tmp_path / "fashion")[1].tolist() == [2, 2]


def test_a_missing_file_is_not_taken_from_another_set(tmp_path):
    write_set(tmp_path, 1)
    write_set(tmp_path / "fashion", 2)
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(ValueError, match="has no train-labels"):
        js.load_digits(tmp_path)


@pytest.mark.parametrize("named", ["", "MNIST", "MNIST/raw"])
def test_torchvisions_folders_lead_to_mnist(named, tmp_path):
    for digit, name in enumerate(["FashionMNIST", "MNIST", "KMNIST"]):
        write_set(tmp_path / name / "raw", digit)
    assert js.load_digits(tmp_path / named)[1].tolist() == [1, 1]


def test_a_lone_set_below_is_read(tmp_path):
    write_set(tmp_path / "archive", 3, nested=True)
    assert js.load_digits(tmp_path)[1].tolist() == [3, 3]


@pytest.mark.parametrize("homes", [["one", "two"], ["FashionMNIST/raw"], ["KMNIST/raw"]])
def test_sets_below_that_may_not_be_mnist_are_listed(homes, tmp_path):
    for home in homes:
        write_set(tmp_path / home, 2)
    with pytest.raises(ValueError, match=f"Name the folder that you mean: .*{homes[-1]}"):
        js.load_digits(tmp_path)
