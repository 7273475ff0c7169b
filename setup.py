"""Ships samples/ as `tutti.samples`; pyproject.toml cannot both find packages and map one."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["tutti*"]), "tutti.samples"],
    package_dir={"tutti.samples": "samples"},
)
