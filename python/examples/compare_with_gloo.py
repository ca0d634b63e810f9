"""Times collectives and a training step on Gloo and on funcol, which take turns in one job.

torchrun --standalone --nproc-per-node 2 python/examples/compare_with_gloo.py
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

TURNS = 9
# The larger of a rank's input and output, and the calls in a turn.
SIZES = {
    "64 B": (64, 200),
    "16 KiB": (1 << 14, 200),
    "1 MiB": (1 << 20, 30),
    "32 MiB": (1 << 25, 2),
}

Call = Callable[[], object]


def collectives(size: int, group: Any) -> dict[str, Call]:
    count = max(size // 4 // group.size(), 1)
    part, whole, other = (torch.zeros(count * n) for n in (1, group.size(), group.size()))
    return {
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_gather": lambda: dist.all_gather_single(whole, part, group),
        "reduce_scatter": lambda: dist.reduce_scatter_single(part, whole, group=group),
        "all_to_all": lambda: dist.all_to_all_single(other, whole, group=group),
    }


def training_steps(group: Any) -> dict[str, Call]:
    def make_model() -> Any:
        return nn.Sequential(*(nn.TransformerEncoderLayer(256, 8, 1024, 0.0) for _ in range(4)))

    def step_of(model: Any) -> Call:
        optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.randn(64, 1, 256)

        def step() -> None:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        return step

    sharded, mesh = make_model(), DeviceMesh.from_group(group, "cpu")
    for part in (*sharded, sharded):
        fully_shard(part, mesh=mesh)
    replicated = nn.parallel.DistributedDataParallel(make_model(), process_group=group)
    return {"DDP": step_of(replicated), "FSDP2": step_of(sharded)}


def medians(calls: list[Call], repeats: int) -> list[float]:
    """For each call, the median of its seconds on the slowest rank."""
    seconds = torch.zeros(len(calls), TURNS, repeats + 1, dtype=torch.float64)
    for turn in range(TURNS):
        for index, call in enumerate(calls):
            dist.barrier()
            ends = [time.perf_counter()]
            for _ in range(repeats + 1):
                call()
                ends.append(time.perf_counter())
            seconds[index, turn] = torch.tensor(ends, dtype=torch.float64).diff()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    # The first call of a turn only brings the ranks into step.
    return [statistics.median(each[:, 1:].flatten().tolist()) for each in seconds]


def show(*cells: str) -> None:
    if dist.get_rank() == 0:
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    dist.init_process_group("gloo")
    groups = [dist.new_group(backend=name) for name in ("gloo", "funcol")]
    show("Gloo / funcol, in us", *collectives(0, groups[0]), "Gain")
    show(*["---"] * 6)
    for label, (size, repeats) in SIZES.items():
        calls = [collectives(size, group) for group in groups]
        rows = [medians([each[name] for each in calls], repeats) for name in calls[0]]
        gain = statistics.geometric_mean(gloo / ours for gloo, ours in rows)
        show(label, *(f"{a * 1e6:,.0f} / {b * 1e6:,.1f}" for a, b in rows), f"{gain:.1f}")
    steps = [training_steps(group) for group in groups]
    for name in steps[0]:
        gloo, ours = medians([each[name] for each in steps], 3)
        if dist.get_rank() == 0:
            print(f"\n{name} step: {gloo * 1e3:.1f} ms on Gloo, {ours * 1e3:.1f} ms on funcol")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
