"""What PyTorch's own suite leaves out. Where Gloo has a call, its result is the reference."""

import random
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from jobs import on_ranks

RANKS = 3
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.complex64]


def numbers(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(6, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def strided(tensor):
    """The same values, with gaps between them."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def every_call(rank, group, rows, dtype, layout):
    def own(times=1, seed=0):
        return layout(numbers(10 * seed + rank, rows * times, 3, dtype=dtype))

    def each():
        return [own(seed=peer) for peer in range(RANKS)]

    summed, sent, whole, share, turned, listed = own(), own(), own(RANKS), own(), own(RANKS), each()
    gathered, scattered, coalesced = each(), own(), [own(), own(2)]
    works = [
        dist.all_reduce(summed, group=group, async_op=True),
        dist.broadcast(sent, 1, group, async_op=True),
        dist.all_gather_single(whole, own(), group, async_op=True),
        dist.reduce_scatter_single(share, own(RANKS), group=group, async_op=True),
        dist.all_to_all_single(turned, own(RANKS), group=group, async_op=True),
        dist.all_gather(listed, own(), group, async_op=True),
    ]
    if not dtype.is_complex:
        dist.gather(own(), gathered if rank == 2 else None, 2, group)
        dist.scatter(scattered, each() if rank == 1 else None, 1, group)
        group.allreduce_coalesced(coalesced).wait()
    for work in works:
        work.wait()
    return [summed, sent, whole, share, turned, listed, gathered, scattered, coalesced]


def test_calls_give_gloos_results_whatever_the_strides(hosts):
    def body(rank):
        gloo = dist.new_group(backend="gloo")
        for rows, dtype in [(1, dtype) for dtype in DTYPES] + [(40000, torch.float32)]:
            expected = every_call(rank, gloo, rows, dtype, torch.clone)
            for layout in (torch.clone, strided):
                got = every_call(rank, dist.group.WORLD, rows, dtype, layout)
                torch.testing.assert_close(got, expected, rtol=0, atol=0)

    on_ranks(RANKS, body)


def test_inputs_may_overlap_outputs():
    def body(rank):
        whole = torch.arange(6.0) + 10 * rank
        dist.all_gather_single(whole, whole[:2])
        assert whole.tolist() == [0, 1, 10, 11, 20, 21]
        whole += rank
        dist.all_to_all_single(whole, whole)
        assert whole.tolist() == [10 * rank + peer + i for peer in range(3) for i in range(2)]
        whole = torch.ones(6)
        dist.reduce_scatter_single(whole[1:3], whole)
        assert whole.tolist() == [1, 3, 3, 1, 1, 1]
        last = torch.zeros(1)
        dist.all_gather([last] * RANKS, torch.tensor([float(rank)]))
        assert last.item() == 2

    on_ranks(RANKS, body)


def test_odd_tensors():
    def body(rank):
        leaf = torch.ones(2, 2, requires_grad=True)
        dist.all_reduce(leaf.t())
        assert leaf.eq(3).all() and leaf._version == 0
        product = torch.tensor([1 + 2j])
        dist.group.WORLD.allreduce([product], dist.ReduceOp.PRODUCT).wait()
        assert product.item() == (1 + 2j) ** 3
        codes = torch.full((4,), rank + 1.0).to(torch.float8_e4m3fnuz)
        dist.broadcast(codes, 2)
        assert codes.float().eq(3).all()
        with pytest.raises(ValueError, match="moved but not reduced"):
            dist.all_reduce(codes)
        with torch.inference_mode():
            frozen = torch.ones(2, 2).t()
        dist.all_reduce(frozen)
        assert frozen.eq(3).all()
        dist.all_reduce(torch.empty(0))
        unaligned = torch.frombuffer(bytearray(9), dtype=torch.int32, offset=1).fill_(1)
        dist.all_reduce(unaligned)
        assert unaligned.tolist() == [3, 3]
        with pytest.raises(ValueError, match="expanded"):
            dist.all_reduce(torch.ones(1).expand(3))
        freed = torch.ones(4)
        freed.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="freed"):
            dist.all_reduce(freed)

    on_ranks(RANKS, body)


def test_uneven_lists_and_splits_on_some_ranks(hosts):
    def body(rank):
        pieces = [torch.zeros(peer) for peer in range(RANKS)]
        dist.all_gather(pieces, torch.full((rank,), float(rank)))
        assert torch.cat(pieces).tolist() == [1, 2, 2]
        share = torch.zeros(rank)
        dist.reduce_scatter(share, pieces)
        assert share.tolist() == [3 * rank] * rank
        turned, splits = torch.zeros(3, 2), [1, 1, 1] if rank == 0 else None
        dist.all_to_all_single(turned, torch.full((3, 2), float(rank)), splits, splits)
        assert turned[:, 0].tolist() == [0, 1, 2]

    on_ranks(RANKS, body)


def test_premultiplied_sum():
    def body(rank):
        x = torch.ones(5)
        dist.all_reduce(x, dist._make_nccl_premul_sum(rank + 0.5))
        assert x.eq(4.5).all()

    on_ranks(RANKS, body)


def test_sparse_sums():
    def body(rank):
        dense = [numbers(peer, 7, 2) * (numbers(peer, 7, 1) < 2 * peer) for peer in range(RANKS)]
        x = dense[rank].to_sparse(1)
        dist.all_reduce(x)
        assert x.is_coalesced() and x.to_dense().equal(sum(dense))
        with pytest.raises(dist.DistBackendError, match="disagree"):
            dist.all_reduce(torch.ones(4 + rank).to_sparse())

    on_ranks(RANKS, body)


def test_messages_match_by_tag_and_from_any_rank(hosts):
    tags = random.Random(0).sample(range(1000), 100)

    def body(rank):
        if rank != 0:
            for work in [dist.isend(torch.tensor([tag, rank]), 0, tag=tag) for tag in tags]:
                work.wait()
            return
        for tag in sorted(tags):
            longer = torch.zeros(3, 2, dtype=torch.int64)[:, 0]
            first = dist.recv(longer, tag=tag)
            assert longer.tolist() == [tag, first, 0]
            dist.recv(longer, 3 - first, tag=tag)
            assert longer.tolist() == [tag, 3 - first, 0]

    on_ranks(RANKS, body)


def test_a_receive_times_out_only_while_somebody_waits():
    def body(rank):
        group, x = dist.new_group(timeout=timedelta(seconds=2)), torch.tensor([rank])
        if rank == 0:
            early = dist.irecv(x, 1, group)
            with pytest.raises(dist.DistBackendError, match="timed out"):
                early.wait(timedelta(seconds=0.01))
            time.sleep(2.5)
            dist.barrier()
            dist.barrier()
            early.wait()
            assert x.item() == 1
        else:
            dist.barrier()
            sent = dist.isend(x, 0, group)
            dist.barrier()
            sent.wait()

    on_ranks(2, body)


def test_a_call_after_a_backward_pass_follows_the_calls_of_that_pass():
    def body(rank):
        def hook(_):
            futures.extend(dist.all_reduce(x, async_op=True).get_future() for x in values[:2])

        values = [torch.tensor([value]) for value in (1, 10, 100)]
        futures, leaf = [], torch.ones(1, requires_grad=True)
        leaf.register_hook(hook)
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
            for x in values:
                dist.all_reduce(x)
        else:
            leaf.backward()
            last = dist.all_reduce(values[2], async_op=True)
            dist.send(torch.zeros(1), 1)
            last.wait()
            torch.futures.wait_all(futures)
        return [x.item() for x in values]

    assert on_ranks(2, body) == [[2, 20, 200]] * 2


def test_in_a_backward_pass_a_callbacks_collectives_come_before_the_next_call():
    def body(rank):
        def again(future):
            tenfold = future.value()[0] * 10
            return dist.all_reduce(tenfold, async_op=True).get_future().wait()[0]

        def hook(_):
            for step in range(200):
                # So that the future is done on some ranks and pending on others.
                torch.ones(random.Random(3 * step + rank).randrange(20000)).sum()
                work = dist.all_reduce(torch.tensor([step]), async_op=True)
                futures.append(work.get_future().then(again))

        futures, leaf = [], torch.ones(1, requires_grad=True)
        leaf.register_hook(hook)
        leaf.backward()
        assert [future.wait().item() for future in futures] == list(range(0, 18000, 90))

    on_ranks(RANKS, body)


def test_a_late_callback_keeps_its_place_and_may_wait_for_a_later_future():
    def body(rank):
        a, b, c = (torch.tensor([value]) for value in (1, 10, 100))
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
        first = dist.all_reduce(a, async_op=True).get_future()
        second = dist.all_reduce(b, async_op=True).get_future()
        last = first.then(lambda _: (second.wait(), dist.all_reduce(c)))
        if rank == 0:
            dist.send(torch.zeros(1), 1)
        last.wait()
        assert [a.item(), b.item(), c.item()] == [2, 20, 200]

    on_ranks(2, body)


def test_the_input_of_a_reduce_scatter_may_be_written_at_once_as_with_gloo():
    def body(rank):
        x = torch.ones(2)
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
        share = functional.reduce_scatter_single(x, "sum", 0, dist.group.WORLD)
        x.zero_()
        if rank == 0:
            dist.send(x[:1], 1)
        return share.wait().item()

    assert on_ranks(2, body) == [2, 2]


def is_in_funcols_heap(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < end:
                return "funcol" in line
    return False


def test_functional_results_are_funcols_own_and_may_be_written():
    def body(rank):
        gloo, world = dist.new_group(backend="gloo"), dist.group.WORLD
        calls = [
            lambda x, group: functional.all_reduce(x, "max", group),
            lambda x, group: functional.broadcast(x, 1, group),
            lambda x, group: functional.all_gather_single(x, 0, group),
            lambda x, group: functional.reduce_scatter_single(x, "sum", 0, group),
            lambda x, group: functional.all_to_all_single(x, None, None, group),
            lambda x, group: functional.AsyncCollectiveTensor(
                torch.ops._c10d_functional.all_reduce(x, "sum", group)
            ),
        ]
        for call in calls:
            x = numbers(rank, 3000, 20)
            got, expected = call(x, world).wait(), call(x, gloo).wait()
            assert is_in_funcols_heap(got) and not is_in_funcols_heap(expected)
            got += rank
            dist.barrier()
            assert got.equal(expected + rank) and x.equal(numbers(rank, 3000, 20))
            got.untyped_storage().resize_(0)

    on_ranks(RANKS, body)
