import pytest

from tests.fake_endpoint import FakeEndpoint
from tests.providers.support import MODELS, connect, streamed, whole


@pytest.fixture
def server():
    with FakeEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(params=MODELS)
def api(request):
    return request.param


@pytest.fixture
def model(api, server):
    return connect(api, server)


@pytest.fixture(params=[whole, streamed])
def ask(request):
    return request.param
