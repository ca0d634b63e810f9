"""Programs in interpreters of their own: finding the backend, torchrun, and exit."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from jobs import DEADLINE, TORCHRUN, run_program


def test_under_torchrun_with_a_restart_and_work_pending_at_exit(tmp_path):
    program = """
        import os, sys, time, torch, torch.distributed as dist
        assert "funcol._C" not in sys.modules
        dist.init_process_group("funcol")
        rank, x = dist.get_rank(), torch.ones(300000)
        dist.barrier()
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            # The exception must not wait for this call, which the peer never makes.
            dist.barrier(dist.new_group(), async_op=True) if rank == 0 else time.sleep(600)
            raise RuntimeError("the first attempt")
        kept = dist.irecv(torch.ones(1), 1 - rank)
        time.sleep(rank)
        dist.all_reduce(x, async_op=True).get_future().then(lambda _: print(f"sum {x[-1]}"))
    """
    ended = run_program(tmp_path, program, *TORCHRUN, "--nproc-per-node=2", "--max-restarts=1")
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("sum 2.0") == 2
    assert "terminate" not in ended.stderr.lower()


@pytest.mark.parametrize("ending", ["pass", "dist.destroy_process_group()"])
def test_ctrl_c_in_a_stuck_job_leaves_every_record(tmp_path, flight_records, ending):
    program = f"""
        import os, signal, time, torch.distributed as dist
        dist.init_process_group("funcol")
        dist.barrier()
        try:
            if dist.get_rank() == 0:
                dist.barrier()
            time.sleep(1.5)
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        finally:
            {ending}
    """
    run_program(tmp_path, program, *TORCHRUN, "--nproc-per-node=2")
    traced = subprocess.run(
        ["funcol", "trace", "--json", flight_records], capture_output=True, timeout=DEADLINE
    )
    verdict = json.loads(traced.stdout)
    assert (verdict["finding"], verdict["culprits"]) == ("absent", [1])


def test_another_torch_gets_an_error_and_still_imports(tmp_path):
    package = shutil.copytree(Path(find_spec("funcol").origin).parent, tmp_path / "funcol")
    (package / "built_for.txt").write_text("torch 1.0")
    program = """
        import funcol, torch.distributed as dist
        print("imported")
        dist.init_process_group("funcol", store=dist.HashStore(), rank=0, world_size=1)
    """
    ended = run_program(tmp_path, program)
    assert ended.stdout == "imported\n"
    assert "built for torch 1.0, but this is torch 2" in ended.stderr
    assert "pip install" in ended.stderr


@pytest.mark.slow
def test_the_example_gives_gloos_losses(tmp_path):
    source = (Path(__file__).parents[1] / "examples/fine_tune.py").read_text()
    losses = []
    for backend in ("funcol", "gloo"):
        program = source.replace('group("funcol")', f'group("{backend}")')
        assert f'init_process_group("{backend}")' in program
        ended = run_program(tmp_path, program, *TORCHRUN, "--nproc-per-node=2")
        assert ended.returncode == 0, ended.stderr
        losses.append([float(line.split()[-1]) for line in ended.stdout.splitlines()])
    assert losses[0] == losses[1] and losses[0][-1] < losses[0][0]
