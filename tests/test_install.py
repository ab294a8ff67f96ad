"""The package works away from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files that the build reads, as they stand."""
    path = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT / "treeweights_nb", path / "treeweights_nb", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("settings.ini", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, path)
    run("git", "init", cwd=path)
    run("git", "add", ".", cwd=path)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "commit",
        "-m",
        "all",
        cwd=path,
    )
    return path


def install(requirement, target):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, requirement)
    return {name: (target / name).read_bytes() for name in map(str, sources(target))}


def sources(root):
    return sorted(
        path.relative_to(root)
        for path in (root / "treeweights_nb").rglob("*")
        if path.suffix in (".py", ".typed")
    )


def test_a_wheel_and_a_git_url_install_everything_and_the_demo_runs(repository, tmp_path):
    run(
        sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository
    )  # the wheel is built from the sdist
    expected = {str(name): (ROOT / name).read_bytes() for name in sources(ROOT)}
    assert install(next((tmp_path / "dist").glob("*.whl")), tmp_path / "from_wheel") == expected
    assert install(f"git+{repository.as_uri()}", tmp_path / "from_git") == expected

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "from_wheel")}
    code = "import treeweights_nb.demo as demo; print(demo.__file__); demo.main()"
    printed = run(sys.executable, "-c", code, cwd=tmp_path, env=environment)
    assert str(tmp_path / "from_wheel") in printed and "Held-out R2" in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
