"""The public surface changes only on purpose."""

from compatibility.surface import RECORD, surface


def test_the_surface_is_as_recorded():
    recorded, actual = set(RECORD.read_text().splitlines()), set(surface())
    assert sorted(recorded - actual) == [], "these were released, and programs that use them must keep working"
    assert sorted(actual - recorded) == [], "if these are meant to be public, run tests/compatibility/surface.py"
