"""Package metadata lives in settings.ini, which nbdev reads too."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
extras = {
    extra: settings[f"{extra}_requirements"].split() for extra in ("test", "dev", "bench", "dask", "onnx")
}

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"],
    license="Apache-2.0",
    python_requires=f">={settings['min_python']}",
    packages=find_packages(include=[f"{settings['lib_path']}*"]),
    package_data={settings["lib_path"]: ["py.typed"]},
    install_requires=settings["requirements"].split(),
    extras_require=extras | {"dev": extras["test"] + extras["dev"]},
)
