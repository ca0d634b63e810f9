"""The C++ library's checkpoints, against Python's safetensors and Hugging Face's writer."""

import itertools
import json
import math
import shutil
import subprocess

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from jobs import DEADLINE
from safetensors import safe_open
from torch.distributed.checkpoint import HuggingFaceStorageReader, load

# By the names that funcol gives them.
DTYPES = {
    name: getattr(torch, name)
    for name in (
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        *("bool", "float16", "bfloat16", "float32", "float64", "float8_e5m2", "complex64"),
    )
} | {"float8_e4m3": torch.float8_e4m3fn}


def random_bits(shape, dtype):
    size = (math.prod(shape) * dtype.itemsize,)
    bits = torch.randint(2 if dtype == torch.bool else 256, size, dtype=torch.uint8)
    return bits.view(dtype).reshape(shape) if bits.numel() else torch.empty(shape, dtype=dtype)


def bytes_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def read_checkpoint(folder):
    """The global tensors and the metadata, found as docs/checkpoints.md describes format 1."""
    index = json.loads((folder / "funcol.index.json").read_text())
    assert (index["format"], index["version"]) == ("funcol-checkpoint", 1)
    files = [safe_open(folder / file["name"], "pt") for file in index["files"]]
    tensors = {}
    for name, entry in index["tensors"].items():
        sharding = index["shardings"][entry["sharding"]]
        pieces = [files[number].get_tensor(name) for number in sharding["files"]]
        whole = torch.empty([cuts[-1] for cuts in sharding["bounds"]], dtype=pieces[0].dtype)
        cells = itertools.product(*map(itertools.pairwise, sharding["bounds"]))
        for cell, piece in zip(cells, pieces, strict=True):
            assert piece.shape == tuple(end - begin for begin, end in cell)
            whole[tuple(slice(*bounds) for bounds in cell)] = piece
        tensors[name] = whole
    return tensors, index["metadata"]


def copy_with_funcol(source, target):
    command = ["funcol", "run", "-n", "4", "--", shutil.which("copy_checkpoint"), source, target]
    subprocess.run(command, check=True, timeout=DEADLINE)


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert bytes_of(found[name]) == bytes_of(tensor), name


@pytest.mark.parametrize(("shard_size", "sharded"), [("1GB", False), ("20KB", True)])
def test_every_dtype_goes_from_python_to_funcol_and_back(tmp_path, shard_size, sharded):
    torch.manual_seed(1)
    shapes = [(), (0, 3), (37,), (13, 101), (3, 5, 7)]
    state = {
        f'{name} "é" {shape}': random_bits(shape, dtype)
        for name, dtype in DTYPES.items()
        for shape in shapes
    }
    model = tmp_path / "model"
    model.mkdir()
    save_torch_state_dict(dict(state), model, max_shard_size=shard_size)
    assert (model / "model.safetensors.index.json").exists() == sharded

    copy_with_funcol(model, tmp_path / "copy")
    tensors, dtype_names = read_checkpoint(tmp_path / "copy")
    assert_same_bits(tensors, state)
    assert dtype_names == {name: name.split()[0] for name in state}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_pytorchs_reader_puts_the_pieces_together(tmp_path):
    torch.manual_seed(2)
    state = {str(turn): torch.randn(10, 12) for turn in range(4)}
    save_torch_state_dict(dict(state), tmp_path)
    copy_with_funcol(tmp_path / "model.safetensors", tmp_path / "copy")
    (generation,) = (tmp_path / "copy").glob("funcol-*")
    loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    load(loaded, storage_reader=HuggingFaceStorageReader(str(generation)), no_dist=True)
    assert_same_bits(loaded, state)
