import contextlib
import os

import pytest

import gpuferry
import gpuferry.numpy as xp

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it when it is imported.


@pytest.fixture
def use():
    """Makes a new client the default device."""
    with contextlib.ExitStack() as stack:

        def connect(address, transport="grpc", **options):
            client = stack.enter_context(gpuferry.Client(address, transport, **options))
            xp.set_default_device(client)
            return client

        stack.callback(xp.set_default_device, None)
        yield connect


@pytest.fixture
def device(daemon, use):
    return use(daemon.address)


@pytest.fixture(scope="module")
def shared_device(shared_daemon):
    """For a module of many small tests."""
    with gpuferry.Client(shared_daemon.address, "grpc") as client:
        xp.set_default_device(client)
        yield client
    xp.set_default_device(None)
    shared_daemon.assert_idle()
