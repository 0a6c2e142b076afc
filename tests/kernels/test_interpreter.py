"""Runs the Triton back end's tests on CPU tensors."""

import re

import pytest

from tests.kernels.cases import GPU, INTERPRETING, run_python


@pytest.mark.skipif(GPU or INTERPRETING, reason="they run in this process")
@pytest.mark.parametrize("file", ["test_conv.py", "test_triton.py"])
def test_under_the_interpreter(file):
    pytest.importorskip("triton")
    report = run_python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "triton", f"tests/kernels/{file}", interpret=True
    )
    assert re.search(r"\d+ passed", report)
