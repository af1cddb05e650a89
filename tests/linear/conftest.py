import pytest


@pytest.fixture(params=["host", "device"])
def engine(request):
    return request.param
