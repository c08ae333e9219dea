import os

import hopper  # noqa: F401
import mxjit
import pytest
from mxjit_vllm import options


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    for variable in ("MXJIT_CACHE_DIR", "VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ.setdefault(variable, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def on_the_host():
    mxjit.set_device(mxjit.Host())


@pytest.fixture
def log(monkeypatch):
    """The plugin's lines."""
    options.say_once.cache_clear()
    lines = []
    for level in ("info", "warning"):
        monkeypatch.setattr(options.log, level, lines.append)
    return lines
