"""All that your own suite needs. Run it with `pytest examples/own_store`."""

from pathlib import Path

from bystander.harness import law_tests

test_laws = law_tests(f"{Path(__file__).with_name('store_adapter.py')}:Subject", laws=["arena.*"])
