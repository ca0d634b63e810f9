"""Fine-tunes distilgpt2 with FSDP2, on CPUs. With "gloo" for "funcol" it is a script for Gloo.

torchrun --standalone --nproc-per-node 2 python/examples/fine_tune.py [TEXT_FILE]
"""

import inspect
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
STEPS = 10
TOKENS = 64


def main() -> None:
    dist.init_process_group("funcol")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)

    # Without a file, the model learns torch's own source.
    text = Path(sys.argv[1]).read_text("utf-8-sig") if sys.argv[1:] else inspect.getsource(dist)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids)
    if len(tokens) < TOKENS:
        sys.exit(f"The text has {len(tokens)} tokens, and a batch takes {TOKENS}.")
    batches = tokens.unfold(0, TOKENS, TOKENS)

    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    mesh = init_device_mesh("cpu", (size,))
    for part in (*model.transformer.h, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for step in range(STEPS):
        batch = batches[(step * size + rank) % len(batches)].unsqueeze(0)
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach().clone()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step}: loss {total.item() / size:.6f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
