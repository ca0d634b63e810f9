"""The manual's Python programs do what their pages say."""

import re
from pathlib import Path

import pytest
from jobs import TORCHRUN, run_program

ROOT = Path(__file__).parents[2]


def program_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_first_program(tmp_path):
    program = program_in("README.md")
    ended = run_program(tmp_path, program, *TORCHRUN, "--nproc-per-node=2")
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout == re.search(r"print\(x\)  # (.*\n)", program)[1]


@pytest.mark.slow
def test_the_tutorial_resumes_on_fewer_ranks(tmp_path, monkeypatch):
    def train(program, folder, *sizes):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        printed = ""
        for size in sizes:
            ended = run_program(tmp_path, program, *TORCHRUN, f"--nproc-per-node={size}")
            assert ended.returncode == 0, ended.stderr
            printed += ended.stdout
        return printed

    program = program_in("docs/tutorial.md")
    resumed = train(program, "resumed", 4, 2)
    assert re.findall(r"step (\d)", resumed) == list("012345")
    unbroken = program.replace('"funcol"', '"gloo"').replace("+ 3", "+ 6")
    assert resumed == train(unbroken, "unbroken", 1)
