"""The same Python still has the names that wheels and graphs know it by."""

from tests.stored.conftest import HERE

CODE = f"""
    from pathlib import Path
    import keys

    recorded = keys.file_in(Path({str(HERE / "format_1")!r})).read_text().splitlines(True)
    found = [
        keys.line(op._definition.in_format_1(), lambda spec: spec.format_1_key)
        for op in keys.operators()
    ]
    changed = [was for was, now in zip(recorded, found, strict=True) if was != now]
    assert len(found) > 300 and not changed, changed
"""


def test_the_keys_of_format_1_have_not_changed(beside_wheel):
    beside_wheel(HERE / "format_1", CODE)


def test_the_fingerprints_of_format_2_have_not_changed(beside_wheel):
    found = beside_wheel(HERE / "format_2", "import keys; print(keys.fingerprints(), end='')")
    assert found == (HERE / "format_2/fingerprints.txt").read_text()
