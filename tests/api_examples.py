"""Runs the example in the docstring of every public name, each in an empty folder.

python -m tests.api_examples
"""

import contextlib
import doctest
import inspect
import sys
import tempfile
from importlib import import_module

PACKAGES = "lightning_gtl", "lightning_gtl.kernels", "lightning_gtl.gauge"


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        """An example that shows no output may print progress."""
        return not want or super().check_output(want, got, optionflags)


def public_names():
    return {
        f"{name}.{each}": getattr(import_module(name), each)
        for name in PACKAGES
        for each in import_module(name).__all__
    }


def examples(name, value):
    found = doctest.DocTestFinder().find(value, name, inspect.getmodule(value), globs={"__name__": "__main__"})
    return [test for test in found if test.examples]


if __name__ == "__main__":
    runner = doctest.DocTestRunner(Checker(), optionflags=doctest.ELLIPSIS)
    for name, value in public_names().items():
        for test in examples(name, value):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                runner.run(test)
    print(f"{runner.failures} of {runner.tries} statements failed")
    sys.exit(runner.failures > 0)
