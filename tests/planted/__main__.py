"""`python -m tests.planted` finds and saves a case for each planted fault that has none."""

from .faults import planted_faults, read_cases, write_cases

cases, faults = read_cases(), planted_faults()
for fault in faults:
    if fault.key not in cases:
        with fault.searcher() as searcher:
            found = [each for result in fault.search(searcher) for each in result.counterexamples]
        if not (failing := [each.case for each in found if each.fails]):
            raise SystemExit(f"the search does not find {fault.key}")
        cases[fault.key] = failing[0]
        print(fault.key)
        write_cases({each.key: cases[each.key] for each in faults if each.key in cases})
