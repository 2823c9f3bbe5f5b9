"""Correct functions, many of them numerically awkward, under every law that they keep."""

import torch
from torch.nn import functional

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

gate = Gate()

X, XY = {"x": PerToken()}, {"x": PerToken(), "y": PerToken()}
VECTORS = {"x": PerToken(shape=(3,))}
ANYWHERE = ["wild-values-inert", "left-padding-inert", "gaps-inert"]
ROW_BY_ROW = [*ANYWHERE, "row-alone", "split-adds-up"]
SUMMED = [*ANYWHERE, "split-adds-up"]
MATRIX = torch.linspace(-1, 1, 9).reshape(3, 3).cos()


def kept(x, mask, value=0.0):
    return x.masked_fill(~mask.reshape(*mask.shape, *[1] * (x.ndim - 2)), value)


def mean(x, mask):
    return kept(x, mask).sum() / mask.sum()


def whitened(x, mask, epsilon=1e-8):
    centred = kept(x - mean(x, mask), mask)
    return centred * torch.rsqrt(mean(centred**2, mask) + epsilon)


@gate.masked(X, output="scalar", grad="x", also=SUMMED)
def token_mean(x, mask, total):
    return kept(x, mask).sum() / total.tokens


@gate.masked(X, output="scalar", grad="x", also=SUMMED)
def mean_of_row_means(x, mask, total):
    return (kept(x, mask).sum(1) / (mask.sum(1) + 1e-8)).sum() / total.rows


@gate.masked(X, output="token", grad="x", also=ANYWHERE)
def whitening(x, mask):
    return whitened(x, mask)


@gate.masked(X, output="token", grad="x", also=ANYWHERE)
def whitening_in_float32(x, mask):
    return whitened(x.float(), mask)


@gate.masked(X, output="token", grad="x", also=ANYWHERE)
def whitening_that_is_nan_for_equal_values(x, mask):
    return whitened(x, mask, epsilon=0)


@gate.masked(X, output="scalar", grad="x", also=ANYWHERE)
def whitened_sum_cancels_to_zero(x, mask):
    return whitened(x, mask).sum()


@gate.masked(X, output="scalar", grad="x", also=ANYWHERE)
def cancels_to_zero_in_float32(x, mask):
    x = x.float()
    return kept(x - mean(x, mask), mask).sum()


@gate.masked(X, output="scalar", grad="x", also=SUMMED)
def softmax_sums_to_one_in_float32(x, mask):
    shares = kept(kept(x.float(), mask, -1e9).softmax(1), mask)
    return (shares.sum(1) - mask.any(1).float()).sum()


@gate.masked(X, output="scalar", grad="x", also=ANYWHERE)
def variance_from_two_moments_in_float32(x, mask):
    x = kept(x, mask).float() + 3
    return mean(x * x, mask) - mean(x, mask) ** 2


@gate.masked(X, output="scalar", grad="x", also=SUMMED)
def output_near_1e_minus_9(x, mask):
    return 1e-9 * kept(x, mask).float().sum()


@gate.masked(X, output="scalar", grad="x", also=SUMMED)
def output_near_1e12(x, mask):
    return 1e12 * kept(x, mask).float().sum()


@gate.masked(
    {"x": PerToken(-1e12, 1e12), "y": PerRow(1e-9, 2e-9)}, output="row", grad=["x", "y"], also=ANYWHERE
)
def huge_and_tiny_inputs(x, y, mask):
    return kept(x, mask).float().sum(1) * kept(y[:, None], mask.any(1, keepdim=True))[:, 0]


@gate.masked(VECTORS, output="token", grad="x", also=ROW_BY_ROW)
def attention_with_minus_infinity(x, mask):
    x = kept(x, mask)
    scores = (x @ MATRIX.to(x) @ x.mT).masked_fill(~mask[:, None], -torch.inf)
    return scores.softmax(-1) @ x


@gate.masked(VECTORS, output="token", grad="x", also=ROW_BY_ROW)
def causal_attention_in_float32(x, mask):
    x, width = kept(x, mask).float(), mask.shape[1]
    visible = mask[:, None] & torch.ones(width, width, dtype=torch.bool).tril()
    return functional.scaled_dot_product_attention(x, x, x, visible | torch.eye(width, dtype=torch.bool))


@gate.masked(X, output="row", grad="x", also=["left-padding-inert", "gaps-inert", "row-alone"])
def nan_in_an_idle_rows_own_output(x, mask):
    return (x * mask).sum(1) / mask.sum(1)


@gate.masked(VECTORS, output="row", grad="x", also=ROW_BY_ROW)
def max_pooling(x, mask):
    return kept(x, mask, -torch.inf).max(1).values


@gate.masked(VECTORS, output="row", grad="x", also=ROW_BY_ROW)
def float32_layer_that_refuses_float64(x, mask):
    return kept((kept(x, mask) @ MATRIX).tanh(), mask).sum(1)


@gate.masked(X, output="row", grad="x", also=ROW_BY_ROW)
def refuses_float64_only_beside_an_idle_row(x, mask):
    sums, idle = kept(x, mask).sum(1), ~mask.any(1)
    return sums.index_put((idle,), torch.zeros(int(idle.sum()))) if idle.any() else sums


@gate.masked(X, output="row", grad="x", also=ROW_BY_ROW)
def last_active_token(x, mask):
    return kept(x, mask).gather(1, (mask * torch.arange(1, mask.shape[1] + 1)).argmax(1, keepdim=True))


@gate.masked(X, output="scalar", grad="x", also=ANYWHERE)
def best_row_with_ties(x, mask):
    return kept(x, mask).sum(1).masked_fill(~mask.any(1), -torch.inf).max(0).values


@gate.masked(X, output="scalar", also=ANYWHERE)
def counts_values_above_the_mean(x, mask):
    return ((x > mean(x, mask)) & mask).sum()


@gate.masked(X, output="scalar", also=ANYWHERE)
def median_as_a_python_number(x, mask):
    return x[mask].median().item()


@gate.masked(X, output="scalar", grad="x", also=ANYWHERE)
def unbiased_deviation_that_refuses_one_token(x, mask):
    if mask.sum() < 2:
        raise ValueError("too few tokens")
    return x[mask].std()


@gate.masked(X, output="token", grad="x", also=ROW_BY_ROW)
def returns_to_go_changing_its_input(x, mask):
    return x.masked_fill_(~mask, 0).flip(1).cumsum(1).flip(1)


@gate.masked(XY, output="token", also=ROW_BY_ROW)
def generalised_advantages(x, y, mask):
    found, advantage, value = [], torch.zeros(len(x)), torch.zeros(len(x))
    for column in reversed(range(x.shape[1])):
        step = x[:, column] + 0.9 * value - y[:, column] + 0.8 * advantage
        advantage, value = step.where(mask[:, column], advantage), y[:, column].where(mask[:, column], value)
        found.append(advantage)
    return torch.stack(found[::-1], 1)


@gate.masked(XY, output="scalar", grad=["x", "y"], also=SUMMED)
def kl_in_float32_that_is_near_zero(x, y, mask, total):
    log_ratio = (kept(x, mask) - kept(y, mask)).float()
    return (log_ratio.exp() - log_ratio - 1).sum() / total.tokens


@gate.masked(XY | {"advantage": PerRow()}, output="scalar", grad="x", also=SUMMED)
def clipped_policy_loss_with_a_metric(x, y, advantage, mask, total):
    ratio, advantage = (kept(x, mask) - kept(y, mask)).exp(), kept(advantage[:, None].expand_as(x), mask)
    loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return loss.sum() / total.tokens, {"clipped": ((ratio > 1.2) & mask).sum()}


@gate.masked(
    VECTORS | {"labels": PerToken(0, 2, dtype=int, pad=-100)}, output="scalar", grad="x", also=ANYWHERE[1:]
)
def cross_entropy_without_a_mask(x, labels):
    return functional.cross_entropy(x.float().flatten(0, 1), labels.flatten())


@gate.masked({"ids": PerToken(0, 2, dtype=int)}, output="row", also=ROW_BY_ROW)
def bag_of_embeddings(ids, mask):
    return kept(MATRIX[kept(ids, mask, 0)].exp(), mask).sum(1)


@gate.masked(X, output="row", grad="x", exact=False)
def log_sum_exp_shifted_by_the_padding_too(x, mask):
    shift = x.max(1, keepdim=True).values
    return kept((x - shift).float().exp(), mask).sum(1).log() + shift[:, 0]


@gate.masked(X, output="row", grad="x", min_tokens=3, also="row-alone")
def second_differences(x, mask):
    return kept(x.diff(n=2), mask[:, 2:]).square().sum(1)


@gate.masked(X, output="token", grad="x", skip=["padding-inert", "idle-row-inert", "row-order-free"])
def dropout(x, mask):
    return functional.dropout(x, 0.5)


@gate.masked({"x": PerToken(-0.1, 0.1)}, output="scalar", grad="x", also=ANYWHERE)
def ratio_less_one_in_float32(x, mask):
    return mean(x.float().exp() ** 2, mask) - 1


@gate.masked({"x": PerToken(shape=(8,), dtype=torch.bfloat16)}, output="token", grad="x", also="row-alone")
def attention_in_bfloat16(x, mask):
    keys = mask[:, None, :] | ~mask.any(1)[:, None, None]
    return torch.nn.functional.scaled_dot_product_attention(x, x, x, attn_mask=keys)


@gate.masked(VECTORS, output="token", grad="x", also="row-alone")
def attention_with_a_banned_logit(x, mask):
    scores = (x.float() @ x.float().mT).masked_fill(~mask[:, None, :], -1e9)
    return (scores.softmax(-1) @ x.float()).index_fill(-1, torch.tensor([0]), -1e9)


with torch.random.fork_rng():
    torch.manual_seed(0)
    TABLE, HEAD, RECURRENT = torch.nn.Embedding(50, 64), torch.nn.Linear(64, 200), torch.nn.LSTM(64, 64)
IDS = {"ids": PerToken(0, 49, dtype=int)}


@gate.masked(IDS, output="token", also="row-alone")
def logits_of_token_ids(ids, mask):
    return HEAD(TABLE(ids))


@gate.masked(IDS, output="token", also="row-alone")
def recurrent_layer_on_token_ids(ids, mask):
    return RECURRENT(TABLE(ids).transpose(0, 1))[0].transpose(0, 1)


@gate.masked(X, output="row", skip="idle-row-inert")
def centred_length_penalty(x, mask):
    rewards = -0.01 * mask.sum(1).float()
    return rewards - rewards.mean()
