"""PyTorch's own parallel training, which must give what it gives on Gloo."""

import pytest
import torch
import torch._dynamo  # Imported once here, and not by every rank.
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from jobs import on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

WIDTH = 64


def make_model():
    torch.manual_seed(0)
    blocks = [(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH)) for _ in range(2)]
    return nn.Sequential(*(nn.Sequential(*block) for block in blocks))


def batches(seed):
    return torch.randn(4, 8, WIDTH, generator=torch.Generator().manual_seed(seed))


def weights(model):
    return [
        (p.full_tensor() if isinstance(p, DTensor) else p).detach().clone()
        for p in model.parameters()
    ]


def train(model, data):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    for batch in data:
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
    return weights(model)


def assert_as_on_gloo(size, body):
    """A sum of two terms has one order, so two ranks along each dim give the same bits."""
    got, expected = on_ranks(size, body), on_ranks(size, body, "gloo")
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert not got[0][0].equal(weights(make_model())[0])


def with_power_sgd(bucket_cap_mb):
    model = DistributedDataParallel(make_model(), bucket_cap_mb=bucket_cap_mb)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


@pytest.mark.parametrize("hook", [None, default_hooks.fp16_compress_hook])
def test_ddp_with_a_forked_loader(hook):
    def body(rank):
        model = DistributedDataParallel(make_model(), bucket_cap_mb=0.01)
        if hook:
            model.register_comm_hook(None, hook)
        loader = DataLoader(batches(rank), None, num_workers=2, multiprocessing_context="fork")
        return train(model, loader)

    assert_as_on_gloo(2, body)


def test_power_sgd():
    assert_as_on_gloo(2, lambda rank: train(with_power_sgd(25), batches(rank)))


def test_power_sgd_keeps_replicas_equal_with_many_buckets():
    first, second = on_ranks(2, lambda rank: train(with_power_sgd(0.01), [*batches(rank)] * 10))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_fsdp2():
    def body(rank):
        model, mesh = make_model(), init_device_mesh("cpu", (2,))
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
        return train(model, batches(rank))

    assert_as_on_gloo(2, body)


@pytest.mark.slow
def test_hsdp_with_tensor_parallelism_and_a_checkpoint(tmp_path):
    def sharded(mesh):
        model = make_model()
        for block in model:
            parallelize_module(block, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
            fully_shard(block, mesh=mesh["replicas", "shards"])
        return fully_shard(model, mesh=mesh["replicas", "shards"])

    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("replicas", "shards", "tp"))
        model = sharded(mesh)
        trained = train(model, batches(rank // 2))
        folder = tmp_path / dist.get_backend()
        checkpoint.async_save(model.state_dict(), checkpoint_id=folder).result()
        resharded = fully_shard(make_model(), mesh=init_device_mesh("cpu", (8,)))
        checkpoint.load(resharded.state_dict(), checkpoint_id=folder)
        torch.testing.assert_close(weights(resharded), trained, rtol=0, atol=0)
        return trained

    assert_as_on_gloo(8, body)


def test_pipelining():
    def body(rank):
        part = make_model()[rank]
        stage = PipelineStage(part, rank, 2, torch.device("cpu"))
        schedule = Schedule1F1B(stage, 4, nn.functional.mse_loss)
        optimizer = torch.optim.SGD(part.parameters(), lr=0.5)
        for batch in batches(0):
            optimizer.zero_grad()
            schedule.step(batch) if rank == 0 else schedule.step(target=batch)
            optimizer.step()
        return weights(part)

    assert_as_on_gloo(2, body)


@pytest.mark.slow
def test_compiled_collectives():
    def body(rank):
        @torch.compile(fullgraph=True)
        def block(x):
            whole = functional.all_gather_single(x, 0, dist.group.WORLD)
            part = functional.reduce_scatter_single(whole.relu(), "sum", 0, dist.group.WORLD)
            return functional.all_reduce(part * 2, "sum", dist.group.WORLD) + 1

        return [block(batch) for batch in batches(rank)]

    assert_as_on_gloo(2, body)
