import contextlib
import os

import pytest
from relay import Relay

import gpuferry
import gpuferry.numpy as xp

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it when it is imported.


@pytest.fixture
def carrier():
    return "direct"


@pytest.fixture
def use(carrier):
    """Makes a new client the default device."""
    with contextlib.ExitStack() as stack:

        def connect(address, transport=carrier, **options):
            client = stack.enter_context(gpuferry.Client(address, transport, **options))
            xp.set_default_device(client)
            return client

        stack.callback(xp.set_default_device, None)
        yield connect


@pytest.fixture
def relayed(daemon, use):
    """Makes a client through a relay. It closes first, or its session would wait to be resumed."""
    with contextlib.ExitStack() as stack:

        def connect(**options):
            link = stack.enter_context(Relay(daemon.address, **options))
            stack.enter_context(use(link.address, connect_timeout=30, retry_time=30))
            return link

        yield connect


@pytest.fixture
def device(daemon, use):
    return use(daemon.address)


@pytest.fixture(scope="module")
def shared_device(shared_daemon):
    """For a module of many small tests."""
    with gpuferry.Client(shared_daemon.address, "direct") as client:
        xp.set_default_device(client)
        yield client
    xp.set_default_device(None)
    shared_daemon.assert_idle()
