import pytest

pytest.register_assert_rewrite("tests.support", "tests.emulator.gpu")
