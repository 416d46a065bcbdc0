"""Installs the project as a user would, with no download: the dependencies are this environment's."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def copy_sources(target: Path) -> Path:
    """The working tree's package, in a folder of its own."""
    target.mkdir()
    for name in ("client", "services"):
        shutil.copytree(REPOSITORY / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, target)
    return target


def install(folder: Path, *arguments: object) -> Path:
    """Makes a virtual environment, runs `pip install` for it, and gives its `bin` folder."""
    venv.create(folder, symlinks=True)
    # A folder that is named in a .pth file has its own .pth files ignored, so the editable checkout stays out.
    (next(folder.glob("lib/*/site-packages")) / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--quiet", "--disable-pip-version-check", "--no-index", "--no-build-isolation"]
    pip = [folder / "bin/python", "-m", "pip", "install", *offline, "--no-deps", "--ignore-installed"]
    subprocess.run([*pip, *map(str, arguments)], check=True, cwd=folder)
    return folder / "bin"


def build_wheel(sources: Path, folder: Path) -> Path:
    """By way of the source distribution, as a release is built."""
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, sources]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.whl"))
