"""The gate of SpeechBrain: losses, metrics, normalisers and pooling layers that take relative lengths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bystander.harness import Gate, stand_ins
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "speechbrain/nnet/losses.py"

with stand_ins("torchaudio", "soundfile", "hyperpyyaml", "joblib", "scipy", "tqdm", lazy="speechbrain"):
    from speechbrain.decoders.ctc import ctc_greedy_decode
    from speechbrain.lobes.models import ECAPA_TDNN
    from speechbrain.nnet import losses, pooling
    from speechbrain.nnet.loss.si_snr_loss import si_snr_loss
    from speechbrain.processing import features
    from speechbrain.utils.Accuracy import Accuracy
    from speechbrain.utils.metric_stats import ErrorRateStats

gate = Gate(
    "SpeechBrain",
    [
        "Covers: eleven losses, two metrics, greedy CTC decoding, two normalisers and three pooling layers "
        "that take relative lengths. Those are float32, as PaddedBatch makes them, and no row is idle. A "
        "target named .exact gets lengths a quarter of a frame off, so it says nothing about rounding.",
        "Leaves out: whole models, features, augmentation, beam search, the transducer, STOI, autoencoder "
        "and permutation losses, those of single models, and statistics over several batches or ranks.",
    ],
)
padded = partial(gate.masked, skip="idle-row-inert")

CLASSES, CHANNELS, BLANK = 4, 2, 0
FRAMES, SCORES = PerToken(shape=(CHANNELS,)), PerToken(shape=(CLASSES,))
LABELS = PerToken(1, CLASSES - 1, dtype=int)
TRANSCRIPT = PerToken(1, CLASSES - 1, dtype=int, axis="target")


def relative(mask: Tensor, short_by: float = 0.0) -> Tensor:
    """Each row's length as a share of the width."""
    return ((mask.sum(1).double() - short_by) / mask.shape[1]).float()


def both_ways(
    name: str, function: Callable[..., Any], inputs: dict[str, Any], short_by: float = 0.25, **declared: Any
) -> None:
    """For a function that rounds a length up or down, and so is a frame off if float32 errs that way.

    A broken law hides other faults, so `name.exact` gets lengths that lean the other way, by `short_by`.
    """

    def with_lengths(short_by: float, mask: Tensor, **given: Tensor) -> Any:
        return function(lengths=relative(mask, short_by), **given)

    padded(inputs, name=name, **declared)(partial(with_lengths, 0.0))
    padded(inputs, name=f"{name}.exact", **declared)(partial(with_lengths, short_by))


# Losses of each frame.
def reduced(loss: Callable[..., Tensor], x: Tensor, y: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    return {each: loss(x, y, lengths, reduction=each) for each in ("mean", "batchmean", "batch")}


def of_log_probabilities(loss: Callable[..., Tensor], **options: float) -> Callable[..., Tensor]:
    return lambda x, *others, **reduction: loss(x.log_softmax(-1), *others, **reduction, **options)


REDUCTIONS = {"mean": "scalar", "batchmean": "scalar", "batch": "row"}
for name, loss, x, y in (
    ("l1_loss", losses.l1_loss, FRAMES, FRAMES),
    ("mse_loss", losses.mse_loss, FRAMES, FRAMES),
    ("bce_loss", losses.bce_loss, PerToken(), PerToken(0, 1, dtype=int)),
    ("nll_loss", of_log_probabilities(losses.nll_loss, label_smoothing=0.1), SCORES, LABELS),
    ("distance_diff_loss", losses.distance_diff_loss, PerToken(0, 1), PerRow(0, 2)),
):
    both_ways(name, partial(reduced, loss), {"x": x, "y": y}, output=REDUCTIONS, grad="x")

CLASSIFIED = {"x": SCORES, "y": LABELS}
both_ways(
    "classification_error", partial(reduced, losses.classification_error), CLASSIFIED, output=REDUCTIONS
)


# With smoothing, it tells padding by its label and not by the lengths.
@padded({"x": SCORES, "y": PerToken(1, CLASSES - 1, dtype=int, pad=0)}, output=REDUCTIONS, grad="x")
def kldiv_loss(x: Tensor, y: Tensor, mask: Tensor) -> dict[str, Tensor]:
    return reduced(of_log_probabilities(losses.kldiv_loss, label_smoothing=0.1), x, y, relative(mask))


@padded({"x": SCORES, "teacher": SCORES}, output="scalar", grad="x")
def nll_loss_kd(x: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    return losses.nll_loss_kd(x.log_softmax(-1), teacher.softmax(-1), relative(mask))


# Losses of whole rows.
@padded({"x": SCORES, "y": TRANSCRIPT}, output=REDUCTIONS, grad="x", also="row-alone")
def ctc_loss(x: Tensor, y: Tensor, mask: Tensor, target_mask: Tensor) -> dict[str, Tensor]:
    arguments = (x.log_softmax(-1), y, relative(mask), relative(target_mask), BLANK)
    return {reduction: losses.ctc_loss(*arguments, reduction) for reduction in REDUCTIONS}


@padded({"x": SCORES, "teacher": SCORES}, output="scalar", grad="x", also="split-adds-up")
def ctc_loss_kd(x: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """It pads the teacher's labels itself, which only other rows can show. Its mean is made a sum."""
    return len(x) * losses.ctc_loss_kd(x.log_softmax(-1), teacher, relative(mask), BLANK, "cpu")


def si_snr(x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
    return si_snr_loss(x[..., None], y[..., None], lengths, reduction="batch")


SIGNALS = {"x": PerToken(), "y": PerToken()}
both_ways("si_snr_loss", si_snr, SIGNALS, short_by=-0.25, output="row", also="row-alone", min_tokens=3)


# Metrics and decoding.
def accuracy(x: Tensor, y: Tensor, lengths: Tensor) -> dict[str, float]:
    correct, counted = Accuracy(x, y, lengths)
    return {"correct": correct, "counted": counted}


both_ways("Accuracy", accuracy, CLASSIFIED, output="scalar", also="split-adds-up")


@padded({"x": LABELS, "y": TRANSCRIPT}, output="scalar", also="split-adds-up", name="ErrorRateStats")
def error_rate(x: Tensor, y: Tensor, mask: Tensor, target_mask: Tensor) -> dict[str, int]:
    stats = ErrorRateStats()
    stats.append([str(row) for row in range(len(x))], x, y, relative(mask), relative(target_mask))
    return {name: stats.summarize(name) for name in ("num_edits", "num_scored_tokens")}


@padded({"x": SCORES}, output="row", also="row-alone", name="ctc_greedy_decode")
def decoded(x: Tensor, mask: Tensor) -> list[Tensor]:
    return [torch.tensor(row) for row in ctc_greedy_decode(x, relative(mask), BLANK)]


# Normalisers and pooling. Each call builds its layer anew, from the same seed.
def through(layer: Callable[[], Any], x: Tensor, lengths: Tensor) -> Tensor:
    return layer()(x, lengths)


def channels_first(layer: Callable[[], Any], x: Tensor, lengths: Tensor) -> Tensor:
    return layer().to(x.dtype).eval()(x.transpose(1, 2), lengths).transpose(1, 2)


for name, layer, also in (
    (
        "InputNormalization.sentence",
        partial(features.InputNormalization, norm_type="sentence"),
        ["row-alone"],
    ),
    ("InputNormalization.batch", partial(features.InputNormalization, norm_type="batch"), []),
    ("InputNormalization.global", partial(features.InputNormalization, norm_type="global"), []),
    ("GlobalNorm", lambda: features.GlobalNorm(length_dim=1), []),
):
    both_ways(name, partial(through, layer), {"x": FRAMES}, output="token", also=also, min_tokens=2)


@padded({"x": FRAMES}, output="row", also="row-alone", min_tokens=2, name="StatisticsPooling")
def statistics(x: Tensor, mask: Tensor) -> Tensor:
    layer = pooling.StatisticsPooling()
    layer._get_gauss_noise = lambda shape, device: torch.zeros(shape)  # It is drawn by position.
    return layer(x, relative(mask))


for name, layer, output in (
    ("AttentiveStatisticsPooling", partial(ECAPA_TDNN.AttentiveStatisticsPooling, CHANNELS, 4), "row"),
    ("SEBlock", partial(ECAPA_TDNN.SEBlock, CHANNELS, 4, CHANNELS), "token"),
):
    both_ways(name, partial(channels_first, layer), {"x": FRAMES}, output=output, also="row-alone")
