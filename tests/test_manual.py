"""What is quick to check of the manual. ``make check-docs`` runs its code."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.api_examples import examples, public_names
from tests.follow import follow

ROOT = Path(__file__).parents[1]


def test_the_reference_lists_exactly_the_public_names():
    listed = re.findall(r"^::: (\S+)$", (ROOT / "docs/reference/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(public_names())


def test_every_public_name_has_an_example():
    assert [name for name, value in public_names().items() if not examples(name, value)] == []


def test_the_pages_that_the_code_names_exist():
    sources = (path for folder in ("lightning_gtl", "kernels", "benchmarks") for path in (ROOT / folder).rglob("*.py"))
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("python\nprint(5 + 5)  # 0", AssertionError),
        ("sh\nfalse\ntrue", subprocess.CalledProcessError),
        ("sh\nmake nothing", AssertionError),
    ],
)
def test_a_page_that_misleads_fails(block, error):
    follow("```python\nprint('sum', 5 + 5)  # sum 10\n```")
    with pytest.raises(error):
        follow(f"```{block}\n```")
