"""PyTorch's own tests of a backend, from the installed package. Most are marked slow.

The suite decides at import, by the backend's name, which tests to run and what to expect. So it is
imported as funcol's, and for the tests that it keeps for them, as Gloo's and MPI's too. Every group
that it makes is funcol's.
"""

import importlib.util
import multiprocessing
import os
import sys
import unittest

import pytest
import torch._dynamo  # noqa: F401  Imported once here, and not by every rank.
import torch.distributed.distributed_c10d as c10d
from torch.testing._internal import common_distributed, common_utils

os.environ.update(WORLD_SIZE="4", DISTRIBUTED_TESTS_DEFAULT_TIMEOUT="120")

SAMPLE = {
    "test_all_gather",
    "test_all_reduce_coalesced_full_group_sum",
    "test_all_to_all_full_group",
    "test_all_to_all_single_unequal_split",
    "test_batch_isend_irecv_gloo_tags",
    "test_scatter_object_list",
    "test_DistributedDataParallelCPU",
    "test_gather_object",
    "test_irecv",
    "test_reduce_max",
    "test_scatter_complex",
    "test_send_recv_any_source",
    "test_send_recv_with_tag",
    "test_sparse_all_reduce_sum",
}
# These ask for Gloo's name, or for the wording of its errors.
ONLY_FOR_GLOO = {
    "test_barrier_timeout_full_group",
    "test_ddp_logging_data_cpu",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
}


def load_cases(name):
    os.environ["BACKEND"] = name
    path = os.path.join(os.path.dirname(common_distributed.__file__), "distributed")
    spec = importlib.util.spec_from_file_location(f"as_{name}", f"{path}/distributed_test.py")
    suite = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    # MPI takes its ranks from its launcher.
    suite.BACKEND = name.replace("mpi", "funcol")

    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    # Each rank looks its class up by name.
    Case.__module__, Case.__qualname__, suite.Case = spec.name, "Case", Case
    names = unittest.defaultTestLoader.getTestCaseNames(Case)
    return {n: Case for n in names if not getattr(getattr(Case, n), "__unittest_skip__", False)}


for feature in ("ddp", "subgroup"):
    common_distributed.DistTestCases.backend_feature[feature].add("funcol")
CASES = load_cases("mpi") | load_cases("gloo") | load_cases("funcol")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in SAMPLE else pytest.mark.slow)
        for name in sorted(CASES.keys() - ONLY_FOR_GLOO | SAMPLE)
    ],
)
def test_pytorch(name, monkeypatch):
    make = c10d._new_process_group_helper

    def make_ours(size, rank, ranks, _backend, *rest, **options):
        return make(size, rank, ranks, "funcol", *rest, **options)

    monkeypatch.setattr(c10d, "_new_process_group_helper", make_ours)
    monkeypatch.setattr(common_utils, "SEED", 1)
    result = unittest.TestResult()
    unittest.TestSuite([CASES[name](name)]).run(result)
    assert result.wasSuccessful(), (result.errors + result.failures)[0][1]
    if result.skipped:
        assert name not in SAMPLE, result.skipped[0][1]
        pytest.skip(result.skipped[0][1])
