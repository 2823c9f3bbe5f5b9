"""The masked laws on SpeechBrain's wheel, and each finding from its own function."""

import functools

import pytest
import torch

from .masked_helpers import broken_laws, each_of, functions

pytestmark = pytest.mark.download


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    losses = "l1_loss mse_loss bce_loss nll_loss distance_diff_loss"
    of_each_row = "InputNormalization.sentence AttentiveStatisticsPooling SEBlock"
    others = "classification_error Accuracy InputNormalization.batch InputNormalization.global GlobalNorm"
    assert broken_laws(report, "speechbrain==1.1.2", seed) == {
        *each_of(f"{losses} {of_each_row} {others}", "values-inert", "padding-inert"),
        *each_of(losses, "no-gradient"),
        *each_of(f"{of_each_row} si_snr_loss", "row-alone"),
        *each_of("kldiv_loss si_snr_loss", "padding-inert"),
    }


def own(file, name, *helpers, **known):
    masks = functions("speechbrain", "1.1.2", "speechbrain/dataio/dataio.py", "length_to_mask")
    known |= {"length_to_mask": masks["length_to_mask"], "functools": functools, "nn": torch.nn}
    return functions("speechbrain", "1.1.2", f"speechbrain/{file}", name, *helpers, **known)[name]


def padded(length, width):
    """Zeros and then padding of ones, [1, width], with the relative length that `PaddedBatch` gives."""
    return (torch.arange(width)[None] >= length).float(), torch.tensor([length / width])


def test_a_loss_counts_a_padded_frame():
    helpers = ("truncate", "compute_masked_loss", "compute_length_mask", "reduce_loss")
    frames, lengths = padded(53, 95)
    assert own("nnet/losses.py", "mse_loss", *helpers)(frames, 0 * frames, lengths) == pytest.approx(1 / 54)


def test_the_normalisers_mask_takes_in_a_padded_frame():
    assert own("processing/features.py", "make_padding_mask")(*padded(42, 78)).sum() == 43


def test_accuracy_counts_a_padded_frame():
    frames, lengths = padded(15, 19)
    assert own("utils/Accuracy.py", "Accuracy")(frames[..., None], frames, lengths) == (15, 16)


@pytest.mark.parametrize("name", ["SEBlock", "AttentiveStatisticsPooling"])
def test_ecapas_layers_pool_a_padded_frame(name):
    torch.manual_seed(0)
    layers = {"Conv1d": torch.nn.Conv1d, "TDNNBlock": torch.nn.Conv1d, "F": torch.nn.functional}
    layer = own("lobes/models/ECAPA_TDNN.py", name, **layers)(1, 8, 1)
    frames, lengths = padded(15, 19)
    outputs = [layer(1 + padding * frames[:, None], lengths)[0, 0, 0].item() for padding in (0, 9)]
    assert outputs[1] != pytest.approx(outputs[0], rel=1e-3)


def test_si_snr_drops_a_rows_last_sample():
    loss = own("nnet/loss/si_snr_loss.py", "si_snr_loss", smallVal=1e-8)
    clean = torch.arange(1.0, 24.0)[None, :, None]
    noisy = clean + (clean == 7)
    alone = loss(noisy[:, :7], clean[:, :7], torch.ones(1))
    assert alone > -40
    assert loss(noisy, clean, torch.tensor([7 / 23])) < -90  # The only wrong sample is gone.


def test_kldiv_of_each_row_is_divided_by_its_relative_length():
    loss, logps = own("nnet/losses.py", "kldiv_loss"), torch.zeros(1, 2, 3).log_softmax(-1)
    alone = loss(logps[:, :1], torch.tensor([[1]]), torch.ones(1), 0.1, reduction="batch")
    assert loss(logps, torch.tensor([[1, 0]]), torch.tensor([0.5]), 0.1, reduction="batch") == 2 * alone
