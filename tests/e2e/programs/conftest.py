import pytest
from session import ArraySession


@pytest.fixture
def session(daemon):
    with ArraySession(daemon.stub) as session:
        yield session
