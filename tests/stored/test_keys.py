"""Format 1's rules still give the programs that its wheels name their kernels by."""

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
