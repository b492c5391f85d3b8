import asyncio
import inspect
import logging

import pytest

from tests.net.kit import make_certificate

_HANG_SECONDS = 120


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an async test, so that a hang is a failure."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    test = pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
    asyncio.run(asyncio.wait_for(test, _HANG_SECONDS))
    return True


@pytest.fixture(autouse=True)
def _nothing_fails_quietly(caplog):
    yield
    errors = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not errors


@pytest.fixture
def certificate(tmp_path):
    return make_certificate(tmp_path)
