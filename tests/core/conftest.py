import pytest

from fuzzyseg.runtime import compiler


@pytest.fixture(scope="session")
def native_kernels():
    if compiler.route_name != "native":
        pytest.skip("kernels are not loaded from object files here")
