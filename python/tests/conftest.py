"""A test that takes `where` runs on the host reference, the simulator, and any GPU."""

import collections
import os
from pathlib import Path

import mxjit
import pytest


def pytest_addoption(parser):
    parser.addoption("--vectors", type=Path, help="the conformance vectors")


def pytest_terminal_summary(terminalreporter):
    """As the C tests report, for ./dev to add up."""
    stats = collections.defaultdict(list, terminalreporter.stats)
    reasons = collections.Counter(report.longrepr[2] for report in stats["skipped"])
    for reason, count in reasons.items():
        terminalreporter.line(f"SKIPPED {count} in Python: {reason.removeprefix('Skipped: ')}")
    counts = len(stats["passed"]), len(stats["failed"] + stats["error"]), len(stats["skipped"])
    terminalreporter.line("{} passed, {} failed, {} skipped (Python)".format(*counts))


@pytest.fixture
def vectors(request):
    return request.config.getoption("--vectors") or pytest.skip("needs --vectors")


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    for variable in ("MXJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ.setdefault(variable, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def simulator(own_caches):
    return mxjit.Device("sim", compute_units=4)


@pytest.fixture(params=["host", "sim"])
def on_cpu(request, simulator):
    """The device that serves arrays in host memory."""
    device = simulator if request.param == "sim" else mxjit.Host()
    mxjit.set_device(device)
    yield device
    mxjit.set_device(mxjit.Host())


@pytest.fixture
def gpu():
    import torch

    return "cuda" if torch.cuda.is_available() else pytest.skip("needs a GPU")


@pytest.fixture(params=["host", "sim", "gpu"])
def where(request, simulator):
    """The torch device for the test's tensors."""
    import torch

    torch.manual_seed(0)
    mxjit.set_device(simulator if request.param == "sim" else mxjit.Host())
    yield request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"
    mxjit.set_device(mxjit.Host())


@pytest.fixture(params=["host", "sm_90a", "gfx950", "gpu"])
def anywhere(request):
    """As `where`, with the simulator on both vendors' targets."""
    import torch

    torch.manual_seed(0)
    if request.param not in ("host", "gpu"):
        mxjit.set_device(mxjit.Device("sim", target=request.param, compute_units=4))
    yield request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"
    mxjit.set_device(mxjit.Host())
