"""The examples and labels that chapters share."""

import numpy as np
import pytest
import torch

from riskbook_lib.publishing import (
    _examples,
    stored_provenance,
    stored_result,
    teacher_data,
    teacher_labels,
    training_set,
)


def test_a_training_set_is_drawn_with_replacement_and_fixed_by_its_arguments():
    chosen = training_set(m=300, n=5, seed=1)
    assert chosen.shape == (300,) and set(chosen.tolist()) == set(range(5))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(7)
        assert torch.equal(training_set(300, 5, 1), chosen)
    assert not torch.equal(training_set(300, 5, 2), chosen)
    assert not torch.equal(training_set(301, 5, 1)[:300], chosen)


def test_the_teacher_labels_each_test_image_unlike_a_network_that_saw_true_labels():
    labels = teacher_labels()
    assert (labels.shape, labels.dtype) == ((10_000,), torch.int64)
    assert set(labels.tolist()) == set(range(10))
    true_labels = stored_result("stability", "adam")["test_answers"][::2]
    assert np.mean(true_labels[0] == true_labels[1]) > 0.4
    assert np.mean(true_labels[0] == labels.numpy()) < 0.2


@pytest.mark.parametrize("run", [("cifar-entropy", "teacher"), ("attunement", "pairs")])
def test_a_run_on_the_teachers_labels_was_made_with_the_stored_teacher(run):
    assert teacher_data() in stored_provenance()[run].data


def test_one_other_label_makes_other_data(monkeypatch):
    before, labels = teacher_data(), teacher_labels()
    labels[-1] = (labels[-1] + 1) % 10
    monkeypatch.setattr(_examples, "teacher_labels", lambda: labels)
    assert teacher_data() != before
