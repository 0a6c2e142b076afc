"""Maps the top-level kernels/ and configs/ folders into the package. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

MAPPED = {"lightning_gtl.kernels": "kernels", "lightning_gtl.configs": "configs"}

# The symlinks in lightning_gtl/ serve checkouts only: an sdist does not keep them.
packages = find_packages(include=["lightning_gtl*"], exclude=[f"{name}*" for name in MAPPED])
for name, folder in MAPPED.items():
    packages += [name, *(f"{name}.{child}" for child in find_packages(folder))]

setup(packages=packages, package_dir={"lightning_gtl": "lightning_gtl", **MAPPED})
