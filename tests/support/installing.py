"""Installs the project as a user would, with no download: the dependencies are this environment's."""

import importlib.metadata
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from packaging.requirements import Requirement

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
    pip = [folder / "bin/python", "-m", "pip", "install", *offline, "--no-deps", "--ignore-installed", "--no-compile"]
    subprocess.run([*pip, *map(str, arguments)], check=True, cwd=folder)
    return folder / "bin"


def keep_only_dependencies(programs: Path, distribution: str) -> None:
    """Hides from the environment of `install` all but what `distribution` declares, at any depth."""
    own = next(programs.parent.glob("lib/*/site-packages"))
    (own / "dependencies.pth").unlink()
    waiting = list(importlib.metadata.distributions(name=distribution, path=[str(own)]))
    while waiting:
        for requirement in map(Requirement, waiting.pop().requires or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                waiting.append(found := importlib.metadata.distribution(requirement.name))
                for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                    if not (own / name).exists():
                        (own / name).symlink_to(found.locate_file(name))


def build_wheel(sources: Path, folder: Path) -> Path:
    """By way of the source distribution, as a release is built."""
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, sources]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.whl"))
