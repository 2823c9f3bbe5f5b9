"""Skips the tests that this machine or this run cannot serve, and says why."""

import atexit
import gc
import importlib.util
import os
import sys

import pytest

# Torch's CPU threads fight xdist's workers. Set before torch loads, and inherited by child processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Many container images set this. Each of the tests' hundreds of processes would compile bystander again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(20_000)  # Importing transformers, like drawing cases, makes many small objects.


def pytest_addoption(parser):
    parser.addoption("--download", action="store_true", help="also run tests that fetch releases or models")
    parser.addoption("--upstream-seeds", type=int, default=1, help="seeds for each search of a real release")


def pytest_collection_finish():
    gc.freeze()  # Spares each later collection from scanning torch and transformers.
    atexit.register(gc.unfreeze)  # Or Triton's bindings report their objects as leaked.


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and not item.config.getoption("--download"):
        pytest.skip("needs a download: pass --download")
    if item.get_closest_marker("nemo") and importlib.util.find_spec("nemo") is None:
        pytest.skip("needs nemo-toolkit[asr]: run `make test-nemo`")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
