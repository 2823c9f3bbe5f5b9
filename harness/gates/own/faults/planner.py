"""Faults in the planner."""

from .fault import Fault, Patch

FAULTS = (
    Fault(
        "inactive-tokens-priced",
        "planner.inactive-length-free",
        "art",
        "ART's fault: the sharing ratio counts inactive tokens.",
        [
            Patch(
                "planner/planner.py",
                "return plan._load",
                "return plan._load._replace(active_tokens=plan.logical_tokens)",
            )
        ],
    ),
    Fault(
        "inactive-tokens-learned",
        "planner.inactive-calibration-free",
        "art",
        "Inactive tokens are left out of prices but not out of what is learned.",
        [
            Patch(
                "planner/planner.py",
                "self._pricing.observe(load, peak",
                "self._pricing.observe(load._replace(active_tokens=plan.logical_tokens), peak",
            )
        ],
    ),
    Fault(
        "inactive-kind-in-profile-key",
        "planner.inactive-presence-free",
        "art",
        "An inactive request counts as one more kind, so its call looks unmeasured.",
        [
            Patch(
                "planner/packing.py",
                "        plans.append(Plan(",
                "        nothing = {Outputs(False, (), 0, False, False) for _ in inactive}\n"
                "        load = load._replace(outputs=load.outputs | nothing)\n"
                "        plans.append(Plan(",
            )
        ],
    ),
    Fault(
        "split-balanced-on-all-tokens",
        "planner.inactive-split-free",
        "fitted",
        "Chunks are balanced on the call's total, inactive tokens included.",
        [
            Patch("planner/admission.py", "def _splits(run: Run)", "def _splits(run: Run, total: int)"),
            Patch("planner/admission.py", "-ends[-1] * done", "-total * done"),
            Patch("planner/admission.py", "in _splits(run):", "in _splits(run, sum(call.lengths)):"),
        ],
    ),
    Fault(
        "trailing-inactive-wave",
        "planner.inactive-wave-free",
        "fitted",
        "Inactive items at the end get a wave of their own.",
        [
            Patch(
                "planner/waves.py", "and not self._rows[stop]:", "and not self._rows[stop] and stop == start:"
            )
        ],
    ),
    Fault(
        "inactive-call-teaches",
        "planner.all-inactive-costs-nothing",
        "fitted",
        "A peak observed for an all-inactive call is learned.",
        [Patch("planner/planner.py", "if load.packed_tokens > 0:", "if plan.request_count > 0:")],
    ),
    Fault(
        "refusal-counts-active-only",
        "planner.telemetry-counts-all",
        "fitted",
        "A refusal's total leaves out inactive tokens.",
        [
            Patch(
                "planner/admission.py",
                "active_tokens, sum(call.lengths), hint",
                "active_tokens, active_tokens, hint",
            )
        ],
    ),
    Fault(
        "ignored-labels-inactive",
        "planner.accounting-matches-oracle",
        "fitted",
        "A request whose labels are all -100 is taken to be inactive.",
        [
            Patch(
                "planner/accounting.py",
                "request.target_tokens is not None\n",
                "(request.target_tokens is not None and bool((request.target_tokens != -100).any()))\n",
            )
        ],
    ),
    Fault(
        "entropy-alone-inactive",
        "planner.entropy-counted",
        "fitted",
        "A request that asks for entropy alone is taken to be inactive.",
        [Patch("planner/accounting.py", "        or wants_entropy(request)\n", "")],
    ),
    Fault(
        "temperatures-sorted-apart",
        "planner.temperature-free",
        "fitted",
        "Rows are sorted by temperature first, so that shared prefixes are no longer neighbours.",
        [
            Patch(
                "planner/ordering.py", 'key=attrgetter("key")', 'key=attrgetter("request.temperature", "key")'
            )
        ],
    ),
    Fault(
        "checkpoints-share-a-group",
        "planner.accounting-matches-oracle",
        "fitted",
        "All named checkpoints are packed as one.",
        [
            Patch(
                "planner/intake.py",
                "return checkpoint, grad_default",
                'return checkpoint and "a", grad_default',
            )
        ],
    ),
    Fault(
        "ambient-grad-mode-ignored",
        "planner.accounting-matches-oracle",
        "fitted",
        "`no_grad=None` always means with gradients.",
        [Patch("planner/intake.py", "grad_default = torch.is_grad_enabled()", "grad_default = True")],
    ),
    Fault(
        "branch-without-parent",
        "planner.accounting-matches-oracle",
        "fitted",
        "The first token of a branch points at the row before it.",
        [
            Patch(
                "planner/packing.py",
                "rows[offset + shared - 1] if shared else -1",
                "start - 1 if shared else -1",
            )
        ],
    ),
    Fault(
        "trust-ends-early",
        "planner.all-active-identical",
        "art",
        "A plan of exactly 8 times the measured size is not trusted.",
        [
            Patch(
                "planner/pricing.py",
                "or packed > TRUST_GROWTH * profile.tokens",
                "or packed >= TRUST_GROWTH * profile.tokens",
            )
        ],
    ),
    Fault(
        "retained-truncated-early",
        "planner.all-active-identical",
        "art",
        "Retained bytes are truncated before the safety factor, as required bytes are.",
        [
            Patch(
                "planner/pricing.py",
                "+ profile.kept_rate * packed * scale)",
                "+ int(profile.kept_rate * packed * scale))",
            )
        ],
    ),
    Fault(
        "untrusted-falls-back",
        "planner.estimate-monotone",
        "fitted",
        "Past the trusted size, what was learned is dropped.",
        [
            Patch(
                "planner/fitted.py",
                "required_bytes = peaks.estimate(load)\n",
                "cold = Fit(Samples(), self._no_grad_prior, self._grad_prior)\n"
                "        required_bytes = (peaks if peaks.trusts(load) else cold).estimate(load)\n",
            )
        ],
    ),
    Fault(
        "latest-rate-wins",
        "planner.observation-covered",
        "art",
        "A later, lower peak replaces a higher one.",
        [Patch("planner/pricing.py", "rate=max(old.rate, max(0,", "rate=max(0.0, max(0,")],
    ),
    Fault(
        "nothing-retained",
        "planner.trusted-price-tight",
        "fitted",
        "A forward is said to retain 0 bytes, so any split seems to fit.",
        [Patch("planner/fitted.py", "Cost(required_bytes, retained_bytes,", "Cost(required_bytes, 0,")],
    ),
    Fault(
        "everything-retained",
        "planner.trusted-price-tight",
        "fitted",
        "A forward is said to retain its whole peak, so no split helps.",
        [
            Patch(
                "planner/fitted.py",
                "Cost(required_bytes, retained_bytes,",
                "Cost(required_bytes, required_bytes,",
            )
        ],
    ),
    Fault(
        "margin-of-100",
        "planner.trusted-price-tight",
        "fitted",
        "The margin is written as a percentage and used as a factor.",
        [Patch("planner/fitted.py", "MARGIN = 1.06", "MARGIN = 106")],
    ),
    Fault(
        "always-trusted",
        "planner.trust-follows-observation",
        "fitted",
        "Every price is said to be trusted.",
        [Patch("planner/fitted.py", "retained_bytes, peaks.trusts(load))", "retained_bytes, True)")],
    ),
    Fault(
        "trust-never-grows",
        "planner.trust-follows-observation",
        "fitted",
        "Nothing larger than what was observed is trusted, so waves never widen.",
        [Patch("planner/envelope.py", "TRUST_GROWTH = 4", "TRUST_GROWTH = 1")],
    ),
    Fault(
        "bound-without-sharing",
        "planner.lower-bound-sound",
        "fitted",
        "The pruning bound counts every token, shared or not.",
        [
            Patch(
                "planner/planner.py",
                "price(run.load(",
                "price(run._replace(shared=[0] * len(run.rows)).load(",
            )
        ],
    ),
    Fault(
        "groups-in-input-order",
        "planner.order-free",
        "fitted",
        "Groups are ordered by their first request.",
        [Patch("planner/ordering.py", "sorted(by_group, key=_group_rank)", "by_group")],
    ),
    Fault(
        "exact-fit-refused",
        "planner.admitted-fits",
        "fitted",
        "A plan that needs exactly the budget does not fit.",
        [
            Patch(
                "planner/admission.py",
                "if required_bytes <= available_bytes:",
                "if required_bytes < available_bytes:",
            )
        ],
    ),
    Fault(
        "split-forgets-retained",
        "planner.admitted-fits",
        "fitted",
        "A split is priced as if each chunk's graph were freed.",
        [Patch("planner/admission.py", "retained_bytes = sum(cost", "retained_bytes = max(cost")],
    ),
    Fault(
        "split-drops-inactive",
        "planner.admitted-fits",
        "fitted",
        "Inactive requests are lost when a call is split.",
        [
            Patch(
                "planner/packing.py", "[] if plans else list(inactive)", "[] if runs[1:] else list(inactive)"
            )
        ],
    ),
    Fault(
        "built-without-sharing",
        "planner.wave-runs-as-priced",
        "fitted",
        "Chunks are priced with shared prefixes and built without.",
        [
            Patch(
                "planner/admission.py",
                "[chunks[i] for i in order]",
                "[Run(chunks[i].rows, [0] * len(chunks[i].rows)) for i in order]",
            )
        ],
    ),
    Fault(
        "waves-one-item-wide",
        "planner.wave-is-widest",
        "fitted",
        "Every wave holds one active item.",
        [Patch("planner/waves.py", "if qualifies or stop == self._next:", "if stop == self._next:")],
    ),
    Fault(
        "untrusted-wave-widens",
        "planner.wave-is-widest",
        "art",
        "A wave widens on an estimate that is not trusted.",
        [Patch("planner/waves.py", "qualifies = cost.trusted and ", "qualifies = ")],
    ),
    Fault(
        "rank-stops-with-own-data",
        "planner.ranks-agree",
        "fitted",
        "A rank leaves the loop when its own items run out.",
        [Patch("planner/planner.py", "if not any_working:", "if not wave.indices:")],
    ),
    Fault(
        "refusal-stays-local",
        "planner.ranks-agree",
        "fitted",
        "A rank that refuses does not make the others refuse.",
        [
            Patch(
                "planner/ranks.py",
                "if vote == Vote.REFUSED:",
                "if vote == Vote.REFUSED and rank == group.rank():",
            )
        ],
    ),
)
