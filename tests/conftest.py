import pytest

import ggufmm
from ggufmm import arrays
from tests.emulator.arrays import EmulatedLibrary
from tests.support import Device


@pytest.fixture(scope="session")
def gpu():
    """A real GPU."""
    try:
        return Device(arrays.cupy_library())
    except ggufmm.GpuError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session")
def emulator():
    library = EmulatedLibrary()
    arrays.LIBRARIES["tests"] = lambda: library
    return Device(library)


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the emulator, and again on a real GPU if there is one."""
    return request.getfixturevalue(request.param)
