"""Times funcol's products and example_gpt2 beside PyTorch, and prints Markdown tables.

The two sides take turns, with the same number of threads, and each figure is the median over turns.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

# Gives the seconds for one call, as a mean over that many.
Timer = Callable[[int], float]

TURNS = 5
PROMPT = [464, 3290, 318, 257, 1263]
TOKENS = 32
SHAPES = {"cpu": [(50257, 768), (3072, 768)], "cuda": [(8192, 8192)]}
ROWS = {"cpu": [1, 32, 1024], "cuda": [1, 1024, 8192]}


def take_turns(timers: list[Timer], rest: float) -> list[list[float]]:
    calls = [max(1, min(500, round(0.05 / timer(1)))) for timer in timers]
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(TURNS):
        for timer, count, own in zip(timers, calls, times, strict=True):
            # The other side's OpenMP threads spin for a while before they sleep.
            time.sleep(rest)
            own.append(timer(count))
    return times


def ratio(times: list[float], others: list[float]) -> str:
    return f"{statistics.median(a / b for a, b in zip(times, others, strict=True)):.2f}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


class Bench:
    def __init__(self, build: Path, device: str, threads: int) -> None:
        self.device = device
        self.rest = 0.25 if threads > 1 and device == "cpu" else 0.0
        torch.set_num_threads(threads)
        self.worker = subprocess.Popen(
            [build / "bin/products_worker", device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        )

    def funcol(self, *request: object) -> float:
        assert self.worker.stdin and self.worker.stdout
        print(*request, file=self.worker.stdin, flush=True)
        return float(self.worker.stdout.readline())

    def timed(self, function: Callable[[], object], calls: int) -> float:
        for count in (1 + calls // 4, calls):
            start = time.perf_counter()
            for _ in range(count):
                function()
            if self.device == "cuda":
                torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    def random(self, rows: int, columns: int, dtype: str) -> torch.Tensor:
        return (torch.rand(rows, columns, device=self.device) * 2 - 1).to(getattr(torch, dtype))

    def linear(self, rows: int, outputs: int, inputs: int) -> list[str]:
        timers: list[Timer] = []
        for dtype in ("float32", "bfloat16"):
            x, weight = self.random(rows, inputs, dtype), self.random(outputs, inputs, dtype)
            timers.append(partial(self.timed, partial(torch.nn.functional.linear, x, weight)))
            timers.append(partial(self.funcol, "linear", "plain", dtype, rows, outputs, inputs))
        for kind in ("float8", "mxfp8"):
            timers.append(partial(self.funcol, "linear", kind, "bfloat16", rows, outputs, inputs))
        torch32, own32, torch16, own16, float8, mxfp8 = take_turns(timers, self.rest)
        return [
            *(f"{statistics.median(own) * 1e3:.3g}" for own in (own32, own16)),
            *map(ratio, (own32, own16, float8, mxfp8), (torch32, torch16, own16, own16)),
        ]

    def quantize(self, dtype: str, outputs: int, inputs: int) -> list[str]:
        source = self.random(outputs, inputs, dtype)
        target = torch.empty_like(source)
        copy = partial(ctypes.memmove, target.data_ptr(), source.data_ptr(), source.nbytes)
        timers: list[Timer] = [
            partial(self.timed, copy if self.device == "cpu" else partial(target.copy_, source)),
            partial(self.funcol, "quantize", "float8", dtype, 1, outputs, inputs),
            partial(self.funcol, "quantize", "mxfp8", dtype, 1, outputs, inputs),
        ]
        copied, *quantized = take_turns(timers, self.rest)
        return [ratio(copied, times) for times in quantized]


def compare_products(build: Path, device: str, thread_counts: list[int]) -> None:
    print_header(
        *("Threads", "Weight", "Rows", "float32, ms", "bfloat16, ms", "float32 over torch's"),
        *("bfloat16 over torch's", "float8 over bfloat16", "MXFP8 over bfloat16"),
    )
    for threads in thread_counts:
        bench = Bench(build, device, threads)
        for shape in SHAPES[device]:
            for rows in ROWS[device]:
                print_row(threads, list(shape), rows, *bench.linear(rows, *shape))
    bench = Bench(build, device, 1)
    print_header("Quantising: speed over a copy's", "float8", "MXFP8")
    for shape in SHAPES[device]:
        for dtype in ("float32", "bfloat16"):
            print_row(f"{dtype} {list(shape)}", *bench.quantize(dtype, *shape))


class Decoding:
    """Each method is a Timer for one token, once its first arguments are bound."""

    def __init__(self, build: Path, folder: str) -> None:
        self.build = build
        self.folder = folder

    def example(self, dtype: str, ranks: int, threads: int, _calls: int) -> float:
        launcher = [self.build / "bin/funcol", "run", "-n", ranks, "--bind", "cores", "--"]
        flags = [self.folder, "--dtype", dtype, "--tokens", TOKENS, *PROMPT]
        ended = subprocess.run(
            list(map(str, [*launcher, self.build / "bin/example_gpt2", *flags])),
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            capture_output=True,
            text=True,
            check=True,
        )
        return 1 / float(ended.stderr.split()[0])

    @staticmethod
    def transformers(model: torch.nn.Module, threads: int, _calls: int) -> float:
        torch.set_num_threads(threads)
        with torch.inference_mode():
            output = model(torch.tensor([PROMPT]))
            start = time.perf_counter()
            for _ in range(TOKENS - 1):
                token = output.logits[:, -1:].argmax(-1)
                output = model(token, past_key_values=output.past_key_values)
        return (time.perf_counter() - start) / (TOKENS - 1)

    @staticmethod
    def bare_read(values: torch.Tensor, threads: int, _calls: int) -> float:
        torch.set_num_threads(threads)
        return timeit.timeit(values.sum, number=8) / 8


def compare_decoding(build: Path, folder: str, thread_counts: list[int]) -> None:
    decoding = Decoding(build, folder)
    most = max(thread_counts)
    print_header(
        *("Weights", "Tokens a second on one core"),
        *(f"Speed over transformers', {threads} thread(s)" for threads in thread_counts),
        *(f"{most} ranks over one", f"A bare read of memory, {most} threads over one"),
    )
    for dtype in ("float32", "bfloat16", "float8", "mxfp8"):
        peer_dtype = torch.float32 if dtype == "float32" else torch.bfloat16
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=peer_dtype)
        values = torch.ones(model.num_parameters())
        timers: list[Timer] = [
            partial(decoding.example, dtype, most, 1),
            *(partial(decoding.bare_read, values, threads) for threads in (1, most)),
            *(partial(decoding.example, dtype, 1, threads) for threads in thread_counts),
            *(partial(decoding.transformers, model, threads) for threads in thread_counts),
        ]
        sharded, read_alone, read_together, *rest = take_turns(timers, 0.25)
        own, peer = rest[: len(thread_counts)], rest[len(thread_counts) :]
        print_row(
            *(dtype, round(1 / statistics.median(own[0])), *map(ratio, peer, own)),
            *(ratio(own[0], sharded), ratio(read_alone, read_together)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("parts", nargs="*", help="cpu, gpt2 or cuda; the first two by default")
    parser.add_argument("--threads", type=int, default=2, help="to time beside one thread")
    parser.add_argument("--model", help="a folder with a GPT-2; by default distilgpt2 is fetched")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {"cpu", "gpt2", "cuda"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    thread_counts = [1, arguments.threads]
    print(f"torch {torch.__version__}")
    for part in arguments.parts or ["cpu", "gpt2"]:
        if part == "gpt2":
            files = ["config.json", "model.safetensors"]
            folder = arguments.model or snapshot_download(
                "distilbert/distilgpt2", allow_patterns=files
            )
            compare_decoding(arguments.build, folder, thread_counts)
        else:
            compare_products(arguments.build, part, thread_counts if part == "cpu" else [1])


if __name__ == "__main__":
    main()
