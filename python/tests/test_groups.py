"""Making and ending groups."""

import multiprocessing
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import on_ranks


def total(group=None):
    x = torch.tensor([dist.get_rank()])
    dist.all_reduce(x, group=group)
    return x.item()


@pytest.mark.parametrize("default", ["funcol", "gloo"])
def test_subgroups_beside_any_default_group(default, hosts):
    def body(rank):
        for members in ([1, 3], [1, 3], [0, 1, 2, 3], [2, 3], [3]):
            group = dist.new_group(members, backend="funcol")
            if rank in members:
                assert total(group) == sum(members)
                dist.destroy_process_group(group)

    on_ranks(4, body, default)


def test_an_error_in_a_world_of_some_ranks_says_which_they_are():
    def body(rank):
        group = dist.new_group([1, 2], backend="funcol")
        if rank > 0:
            with pytest.raises(dist.DistBackendError, match=r"PyTorch's ranks \[1, 2\]"):
                dist.all_reduce(torch.ones(rank), group=group)

    on_ranks(3, body, "gloo")


def test_beside_a_backend_for_another_device():
    def body(rank):
        half = dist.group.WORLD.split_group([rank % 2, rank % 2 + 2], group_name=f"half {rank % 2}")
        x = torch.tensor([rank])
        half.allreduce([x]).wait()
        return total(), x.item()

    assert on_ranks(4, body, "cpu:funcol,cuda:gloo") == [(6, 2), (6, 4)] * 2


def test_a_default_group_can_follow_another_on_one_store(tmp_path):
    def body(rank):
        store = dist.FileStore(str(tmp_path / "store"), 2)
        for _ in range(3):
            old = dist.group.WORLD
            dist.destroy_process_group()
            with pytest.raises(dist.DistBackendError, match="destroyed"):
                old.barrier()
            dist.init_process_group("funcol", store=store, rank=rank, world_size=2)
            assert total() == total(dist.new_group()) == 1

    on_ranks(2, body)


def test_destroying_finishes_what_peers_need_and_drops_receives(hosts):
    def body(rank):
        x = torch.full((300000,), float(rank))
        if rank == 2:
            dist.irecv(torch.zeros(1), 0)
            dist.isend(x, 0)
            dist.broadcast(x, 2, async_op=True)
            return None
        # Rank 2 is in destroy_process_group by now, or soon.
        torch.ones(10**7).sum()
        dist.broadcast(x, 2)
        if rank == 0:
            dist.recv(x.zero_(), 2)
        return x.mean().item()

    assert on_ranks(3, body) == [2, 2, None]


def test_kept_work_does_not_keep_a_destroyed_group():
    def body(rank):
        group = dist.new_group(timeout=timedelta(hours=1))
        done = dist.barrier(group, async_op=True)
        if rank == 0:
            pending = dist.irecv(torch.zeros(1), 1, group)
            dist.destroy_process_group(group)
            with pytest.raises(dist.DistBackendError, match="destroyed"):
                pending.wait()
        dist.barrier()
        if rank == 1:
            with pytest.raises(dist.DistBackendError, match="rank 0 left"):
                dist.send(torch.zeros(1), 0, group)
        assert done.wait()

    on_ranks(2, body)


def test_destroyed_groups_leave_no_threads():
    def body(rank):
        def count_threads():
            return len(os.listdir("/proc/self/task"))

        before = count_threads()
        for _ in range(50):
            group = dist.new_group()
            time.sleep(0.002 * rank)
            dist.barrier(group, async_op=True).get_future().wait()
            dist.destroy_process_group(group)
        assert count_threads() < before + 10

    on_ranks(2, body)


def test_an_abort_ends_the_other_ranks_waits():
    def body(rank):
        group = dist.new_group(timeout=timedelta(hours=1))
        if rank == 0:
            dist.distributed_c10d._abort_process_group(group)
        else:
            with pytest.raises(dist.DistBackendError, match="rank 0 aborted.*test_groups.py"):
                dist.barrier(group)
        assert total() == 1

    on_ranks(2, body)


def test_a_forked_child_is_refused_and_harms_nobody():
    def body(rank):
        def child():
            with pytest.raises(dist.DistBackendError, match="forked"):
                total()
            dist.destroy_process_group()

        pending = dist.all_reduce(torch.ones(1), async_op=True).get_future() if rank == 0 else None
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(30)
        assert process.exitcode == 0
        pending.wait() if pending else dist.all_reduce(torch.ones(1))
        assert total() == 1

    on_ranks(2, body)
