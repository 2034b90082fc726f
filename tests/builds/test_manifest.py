"""The manifests of wheels: those of earlier releases are read, and unknown ones refused."""

import runpy

import pytest

import torch_ops as to


@pytest.fixture
def library_beside(tmp_path):
    def create(manifest):
        (tmp_path / "shipped.kernels").mkdir()
        (tmp_path / "shipped.kernels/shipped._kernels.manifest").write_text(manifest)
        (tmp_path / "ops.py").write_text("import torch_ops as to; to.Library('shipped')")
        runpy.run_path(str(tmp_path / "ops.py"))

    return create


def test_a_later_format_is_refused_with_both_versions(library_beside):
    with pytest.raises(to.BuildError, match="has format 3, .* reads up to 2. Upgrade torch-ops"):
        library_beside('torch-ops-wheel 3\nnovelty "x"\n')


@pytest.mark.parametrize(
    "manifest",
    [
        "",
        "torch-ops-wheel 0\n",
        "another-format 1\n",
        'torch-ops-wheel 1\nlibrary "k.so" "avx',
        'torch-ops-wheel 1\nkernel "of no library"\n',
        'torch-ops-wheel 1\nnovelty "x"\n',
        'torch-ops-wheel 2\nlibrary "k.so" "" ""\nformula "name" "11"',
    ],
)
def test_a_damaged_manifest_is_refused(library_beside, manifest):
    with pytest.raises(to.BuildError, match="manifest is missing or damaged. Reinstall"):
        library_beside(manifest)
