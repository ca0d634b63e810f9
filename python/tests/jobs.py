"""Runs a test's ranks, as forks of this process or as programs of their own."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

DEADLINE = 120
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


def on_ranks(size, body, backend="funcol", timeout=60, dying=()):
    """What `body(rank)` returns on each rank. Fails if a rank does, unless it is in `dying`."""
    with tempfile.TemporaryDirectory() as folder:

        def run(rank):
            try:
                dist.init_process_group(
                    backend,
                    init_method=f"file://{folder}/store",
                    rank=rank,
                    world_size=size,
                    timeout=timedelta(seconds=timeout),
                )
                outcome = (None, body(rank))
                if dist.is_initialized():
                    dist.destroy_process_group()
            except BaseException:
                outcome = (traceback.format_exc(), None)
            Path(folder, str(rank)).write_bytes(pickle.dumps(outcome))

        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run, args=(rank,)) for rank in range(size)]
        for process in ranks:
            process.start()
        end = time.monotonic() + DEADLINE
        for process in ranks:
            process.join(max(0, end - time.monotonic()))
        codes = [process.exitcode for process in ranks]
        for process in ranks:
            process.kill()
            process.join()
        files = [Path(folder, str(rank)) for rank in range(size)]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (None, None) for f in files]
    errors = [f"rank {rank}: {error}" for rank, (error, _) in enumerate(outcomes) if error]
    assert not errors, "\n".join(errors)
    assert all(code == 0 or rank in dying for rank, code in enumerate(codes)), codes
    return [value for _, value in outcomes]


def run_program(folder, source, *launcher, **environment):
    """Runs `source` in a new interpreter, as `python LAUNCHER... FILE`."""
    program = Path(folder, "program.py")
    program.write_text(textwrap.dedent(source))
    return subprocess.run(
        [sys.executable, *launcher, program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )


def next_line():
    """How an error names the line after the caller's."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + 1}"
