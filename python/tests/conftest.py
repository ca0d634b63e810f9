import os
import signal

# Before torch is imported. A forked rank cannot use its parent's pool of threads.
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
# A shell starts a background job with SIGINT ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402


@pytest.fixture(autouse=True)
def flight_records(tmp_path, monkeypatch):
    """The folder in which the ranks of a failed job leave their records."""
    folder = tmp_path / "records"
    monkeypatch.setenv("FUNCOL_TRACE_DIR", str(folder))
    return folder


@pytest.fixture(params=["one host", "hosts of 2"])
def hosts(request, monkeypatch):
    if request.param != "one host":
        monkeypatch.setenv("FUNCOL_RANKS_PER_HOST", "2")
