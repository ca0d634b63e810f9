"""The manual's Python programs do what their pages say."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import DEADLINE, TORCHRUN, run_program

ROOT = Path(__file__).parents[2]


def program_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    "launcher",
    [
        (sys.executable, *TORCHRUN, "--nproc-per-node=2"),
        ("funcol", "run", "-n", "2", "--", sys.executable),
    ],
    ids=["torchrun", "funcol run"],
)
def test_the_first_program(tmp_path, launcher):
    program, file = program_in("README.md"), tmp_path / "first.py"
    file.write_text(program)
    ended = subprocess.run([*launcher, file], capture_output=True, text=True, timeout=DEADLINE)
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
