"""Two jobs never get one device, whatever their routes call it."""

import pytest

from appliance.core.route import share_a_device


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ("0", "0", True),
        ("0", "1", False),
        ("0", "all", True),
        ("0", "0:1", True),
        ("0", "GPU-5f0c-77ab", True),
        ("GPU-13e9-0d42", "GPU-5f0c-77ab", False),
    ],
)
def test_two_names_may_be_of_one_device_unless_they_are_numbered_alike(first, second, is_shared):
    assert share_a_device(f"example.com/gpu={first}", f"example.com/gpu={second}") is is_shared
    assert not share_a_device(f"example.com/gpu={first}", f"example.com/tpu={second}")
