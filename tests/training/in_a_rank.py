"""What the scripts that `run_ranks` starts have in common."""

import gc
import json
import os
import sys
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist


def join_group(rank, size, folder):
    """Gloo on loopback."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=60))


def record(scenarios, rank, folder):
    """Saves each result or error as it comes, because a scenario may end the process."""
    gc.freeze()  # Each trainer starts a full collection, which would scan torch and transformers.
    outcomes = {}
    for name, scenario in scenarios.items():
        try:
            outcomes[name] = scenario()
        except Exception as error:
            traceback.print_exc()
            outcomes[name] = f"{type(error).__name__}: {error}"
        (folder / f"{rank}.json").write_text(json.dumps(outcomes))
