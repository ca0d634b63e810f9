"""What a program is told when its ranks disagree, die or wait for each other."""

import os
import signal
import subprocess
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import next_line, on_ranks
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

since_2_14 = pytest.mark.skipif(torch.__version__ < (2, 14), reason="torch keeps this for Gloo")


def error_of(call, *arguments, **options):
    """The error's message, and the place that it should name."""
    with pytest.raises(dist.DistBackendError) as raised:
        line = next_line()
        call(*arguments, **options)
    return str(raised.value), line


def test_a_mismatch_names_world_ranks_and_both_lines(hosts, flight_records):
    def body(rank):
        group = dist.new_group([1, 3])
        if rank not in (1, 3):
            return None
        with pytest.raises(dist.DistBackendError) as raised:
            if rank == 1:
                line = next_line()
                dist.all_reduce(torch.ones(4), group=group)
            else:
                line = next_line()
                dist.broadcast(torch.ones(4), 1, group, async_op=True).wait()
        return str(raised.value), line

    _, (said, reduced), _, (also, sent) = on_ranks(4, body)
    assert said == also
    assert "rank 1 called ProcessGroup::all_reduce" in said and reduced in said
    assert "rank 3 called ProcessGroup::broadcast" in said and sent in said
    verdict = subprocess.run(["funcol", "trace", flight_records], capture_output=True, text=True)
    assert reduced in verdict.stdout and sent in verdict.stdout


@pytest.mark.parametrize("shorter", [1, 2])
def test_coalesced_lists_of_different_lengths_disagree(shorter):
    def body(rank):
        count = shorter + rank
        outputs, inputs = [torch.ones(2) for _ in range(count)], [torch.ones(1)] * count
        work = dist.group.WORLD.all_gather_single_coalesced(outputs, inputs)
        assert "disagree" in error_of(work.wait)[0]

    on_ranks(2, body)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("call", ["deprecated", "coalesced"])
def test_a_mismatch_is_found_and_placed_behind_torchs_wrappers(call):
    def body(rank):
        first, second = torch.ones(1 + rank), torch.ones(2 - rank)
        if call == "deprecated":
            message, line = error_of(dist.all_gather_into_tensor, torch.ones(2 + 2 * rank), first)
        else:
            message, line = error_of(dist.all_reduce_coalesced, [first, second])
        assert "disagree" in message and message.count(line) == 2, message

    on_ranks(2, body)


def test_a_death_is_named_by_waits_and_by_futures(hosts):
    def body(rank):
        dist.barrier()
        if rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 0:
            message, _ = error_of(dist.recv, torch.ones(1))
        else:
            with pytest.raises(dist.DistBackendError) as raised:
                dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
            message = str(raised.value)
        assert "rank 2 died" in message

    on_ranks(3, body, dying=[2])


@pytest.mark.parametrize("source", [1, None])
def test_funcol_trace_finds_a_cycle_of_receives_behind_one_that_was_cancelled(
    source, flight_records
):
    def body(rank):
        short_lived = dist.new_group()
        dist.irecv(torch.ones(1), 1 - rank, short_lived)
        dist.destroy_process_group(short_lived)
        group = dist.new_group(timeout=timedelta(seconds=1))
        ahead = dist.irecv(torch.ones(1), 1 - rank, group, tag=9)
        error_of(dist.recv, torch.ones(1), source if rank == 0 else 0, group)
        error_of(ahead.wait)

    on_ranks(2, body)
    verdict = subprocess.run(["funcol", "trace", flight_records], capture_output=True, text=True)
    assert verdict.stdout.startswith("Cycle: ranks 0, 1 waited")


def test_a_cycle_across_groups_is_found_long_before_the_timeout():
    def body(rank):
        groups = [dist.new_group([1, 2], timedelta(hours=1)) for _ in range(2)]
        # The second bucket's call is made by the callbacks' thread, which is no second caller.
        layers = torch.nn.Sequential(torch.nn.Linear(99, 99), torch.nn.Linear(99, 99))
        model = DistributedDataParallel(layers, bucket_cap_mb=0.01)
        for _ in range(3):
            loss = model(torch.ones(99)).sum()
            time.sleep(0.05 if rank == 0 else 0)
            loss.backward()
        if rank > 0:
            message, line = error_of(dist.barrier, groups[rank - 1])
            assert "rank 1 waits for rank 2" in message and message.count(line) == 2, message

    on_ranks(3, body)


def await_failure(group):
    while group._get_backend(torch.device("cpu")).get_error().value == 0:
        time.sleep(0.01)


@since_2_14
def test_a_monitored_barrier_names_who_is_missing():
    def body(rank):
        group = dist.new_group()
        if rank != 1:
            message, _ = error_of(dist.monitored_barrier, group, timedelta(seconds=1))
            assert "Rank 1 failed to pass" in message
        await_failure(group)
        dist.barrier()

    on_ranks(3, body)


def interrupt_soon():
    """The timer's thread can run only if the wait has given up the GIL."""
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


def test_ctrl_c_interrupts_a_wait_and_the_call_goes_on():
    def body(rank):
        x = torch.ones(1)
        if rank == 1:
            dist.recv(torch.ones(1), 0, dist.new_group())
            dist.all_reduce(x)
            return
        group, work = dist.new_group(), dist.all_reduce(x, async_op=True)
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            work.wait()
        dist.send(torch.ones(1), 1, group)
        work.wait()
        assert x.item() == 2

    on_ranks(2, body)


def test_ctrl_c_interrupts_ddp_and_the_group_then_ends_soon():
    def body(rank):
        group = dist.new_group(timeout=timedelta(hours=1))
        model = DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)
        if rank == 1:
            assert "rank 0 aborted" in error_of(dist.recv, torch.ones(1), 0, group)[0]
            return

        def reduce_and_interrupt(_, bucket):
            future = allreduce_hook(group, bucket)
            interrupt_soon()
            return future

        model.register_comm_hook(None, reduce_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            try:
                model(torch.ones(2)).sum().backward()
            except RuntimeError:
                # Python raises the interrupt only once it runs code again.
                time.sleep(1)
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            dist.destroy_process_group(group)

    on_ranks(2, body)


def test_ctrl_c_interrupts_a_start_and_an_end():
    def body(rank):
        group = dist.new_group([0, 1], timedelta(hours=1), "funcol")
        if rank == 0:
            dist.barrier(group, async_op=True)
            interrupt_soon()
            with pytest.raises(KeyboardInterrupt):
                dist.destroy_process_group(group)
            interrupt_soon()
            with pytest.raises(KeyboardInterrupt):
                dist.new_group(timeout=timedelta(hours=1), backend="funcol")
        dist.barrier()

    on_ranks(3, body, "gloo")


@since_2_14
def test_a_late_rank_is_named_with_its_last_line():
    def body(rank):
        group = dist.new_group(timeout=timedelta(seconds=30))
        line = next_line()
        dist.barrier(group)
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5), group)
        if rank == 0:
            message, _ = error_of(dist.barrier, group)
            assert "rank 1 did not arrive" in message and line in message
        await_failure(group)

    on_ranks(2, body)
