"""Runs the Triton back end's tests on CPU tensors."""

import re

import pytest

from tests.kernels.cases import GPU, INTERPRETING, run_python


@pytest.mark.skipif(GPU or INTERPRETING, reason="they run in this process")
@pytest.mark.parametrize(
    "files",
    [
        pytest.param("test_conv.py", marks=pytest.mark.slow),
        pytest.param("test_triton.py", marks=pytest.mark.slow),
        "test_triton_filter.py test_triton_traffic.py",
    ],
)
def test_under_the_interpreter(files):
    pytest.importorskip("triton")
    paths = [f"tests/kernels/{file}" for file in files.split()]
    report = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "triton", *paths, interpret=True)
    assert re.search(r"\d+ passed", report)
