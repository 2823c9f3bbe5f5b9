"""Faults for each law. One of each law's is an error of 0.1%."""

import torch

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

gate = Gate()
LAW_OF = {}
X = {"x": PerToken()}


def breaks(law, inputs=X, output="scalar", **options):
    def declare(function):
        LAW_OF[function.__name__] = law
        return gate.masked(inputs, output=output, also=law, **options)(function)

    return declare


def kept(x, mask):
    return x.masked_fill(~mask, 0)


def energy(x, mask):
    return kept(x, mask).square().sum(1)


def columns(mask):
    return torch.arange(mask.shape[1])


def off_by_a_thousandth(value, wrong):
    return value * (1 + 0.001 * wrong)


@breaks("values-inert")
def mask_forgotten_in_the_sum(x, mask):
    return x.sum() / mask.sum()


@breaks("values-inert", output="row")
def zero_stands_for_the_mask_in_a_maximum(x, mask):
    return x.max(1).values * mask.any(1)


@breaks("values-inert", grad="x")
def leaks_only_into_the_gradient(x, mask):
    total = kept(x, mask).sum()
    return total + (total - total.detach()) * x.detach().sum()


@breaks("values-inert", {"ids": PerToken(0, 50_000, dtype=int)})
def counts_a_masked_end_of_text(ids, mask):
    return (ids == 50_000).sum()


@breaks("values-inert", {"score": PerRow()})
def sums_the_scores_of_idle_rows(score, mask):
    return score.sum()


@breaks("values-inert", exact=False)
def a_thousandth_of_the_padding_leaks(x, mask):
    return kept(x, mask).sum() + 0.001 * kept(x, ~mask).sum()


@breaks("padding-inert")
def mean_over_the_width(x, mask):
    return kept(x, mask).mean()


@breaks("padding-inert")
def tiny_mean_over_the_width(x, mask):
    return 1e-9 * kept(x, mask).mean()


@breaks("padding-inert")
def last_whole_block_only(x, mask):
    return kept(x, mask)[:, -32:].sum()


@breaks("padding-inert")
def a_thousandth_for_padding(x, mask):
    return off_by_a_thousandth(kept(x, mask).float().sum(), ~mask[:, -1].any())


@breaks("idle-row-inert")
def mean_over_all_rows(x, mask):
    return (kept(x, mask).sum(1) / mask.sum(1).clamp(min=1)).mean()


@breaks("idle-row-inert")
def nan_from_an_idle_row(x, mask):
    return (kept(x, mask).sum(1) / mask.sum(1)).mean()


@breaks("idle-row-inert", output="row")
def raises_for_an_idle_row(x, mask):
    return torch.stack([row[own].max() for row, own in zip(x, mask, strict=True)])


@breaks("idle-row-inert")
def a_thousandth_for_an_idle_row(x, mask):
    return 1e12 * off_by_a_thousandth(energy(x, mask).sum(), ~mask.any(1).all())


@breaks("row-order-free")
def divides_by_the_first_rows_length(x, mask):
    return kept(x, mask).sum() / mask[0].sum()


@breaks("row-order-free", output="row")
def sorts_by_length_and_does_not_sort_back(x, mask):
    return energy(x, mask)[mask.sum(1).argsort(stable=True)]


@breaks("row-order-free")
def a_thousandth_for_the_first_row(x, mask):
    return off_by_a_thousandth(energy(x, mask), torch.arange(len(x)) == 0).sum()


@breaks("no-gradient", grad="x")
def masks_only_the_forward_pass(x, mask):
    return (x + (kept(x, mask) - x).detach()).sum()


@breaks("no-gradient", grad="x")
def nan_gradient_behind_a_where(x, mask):
    return (x.abs().add(1) * mask).log().where(mask, 0).sum()


@breaks("no-gradient", {"score": PerRow()}, grad="score")
def gradient_to_an_idle_row(score, mask):
    return score.sum()


@breaks("no-gradient", grad="x", exact=False)
def a_thousandth_of_the_gradient_leaks(x, mask):
    return kept(x, mask).sum() + 0.001 * (x - x.detach()).sum()


@breaks("wild-values-inert")
def multiplies_by_the_mask(x, mask):
    return (x * mask).sum()


@breaks("wild-values-inert", output="row")
def adds_minus_1e9_and_cleans_up(x, mask):
    return (x.nan_to_num(0, 0, 0) - 1e9 * ~mask).logsumexp(1)


@breaks("wild-values-inert", {"ids": PerToken(0, 3, dtype=int)})
def looks_up_masked_ids(ids, mask):
    return kept(torch.arange(4.0)[ids], mask).sum()


@breaks("wild-values-inert", exact=False)
def a_thousandth_for_a_nan(x, mask):
    return off_by_a_thousandth(energy(x, mask).sum(), x.isnan().any())


@breaks("left-padding-inert", output="row")
def last_token_from_the_length(x, mask):
    return x.gather(1, (mask.sum(1, keepdim=True) - 1).clamp(min=0))


@breaks("left-padding-inert", output="token")
def positions_from_the_columns(x, mask):
    return x + columns(mask).sin()


@breaks("left-padding-inert", output="row")
def a_thousandth_for_left_padding(x, mask):
    return off_by_a_thousandth(energy(x, mask), ~mask[:, 0])


@breaks("gaps-inert", output="row")
def discounts_across_a_gap(x, mask):
    return (kept(x, mask) * 0.9 ** (columns(mask) - mask.long().argmax(1, keepdim=True))).sum(1)


@breaks("gaps-inert")
def stops_at_the_first_gap(x, mask):
    return (x * mask.cumprod(1)).sum()


@breaks("gaps-inert", output="row")
def a_thousandth_for_a_gap(x, mask):
    return off_by_a_thousandth(energy(x, mask), (mask[:, 1:] & ~mask[:, :-1]).any(1))


@breaks("row-alone", output="token")
def centres_over_the_batch(x, mask):
    return x - x[mask].mean()


@breaks("row-alone", output="row", grad="x")
def gradient_crosses_rows(x, mask):
    total = kept(x, mask).sum()
    return energy(x, mask) + total - total.detach()


@breaks("row-alone", output="row")
def a_thousandth_for_company(x, mask):
    return off_by_a_thousandth(energy(x, mask), len(x) > 1)


@breaks("split-adds-up")
def mean_of_means(x, mask, total):
    return x[mask].mean() / total.parts


@breaks("split-adds-up")
def takes_micro_batches_to_be_of_one_size(x, mask, total):
    return energy(x, mask).mean() / total.parts


@breaks("split-adds-up", grad="x")
def only_the_gradient_is_scaled_by_the_part(x, mask, total):
    loss = kept(x, mask).sum()
    return loss.detach() / total.tokens + (loss - loss.detach()) / mask.sum()


@breaks("split-adds-up")
def a_thousandth_for_a_split(x, mask, total):
    return 1e-9 * off_by_a_thousandth(energy(x, mask).sum(), total.parts > 1)
