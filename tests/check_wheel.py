"""Build the wheel, install it into a new environment outside the checkout, and use it: `make wheel-check`."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

CHECKOUT = Path(__file__).resolve().parents[1]


def build_wheel(scratch):
    # From a copy, so that no stale build folder takes part. As in a clone on Windows, each symbolic link is
    # a text file that names its target.
    source = scratch / "source"
    for folder in ("hsbench", "kernels", "baselines"):
        shutil.copytree(CHECKOUT / folder, source / folder, symlinks=True)
    for link in [path for path in (source / "hsbench").iterdir() if path.is_symlink()]:
        target = str(link.readlink())
        link.unlink()
        link.write_text(target)
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / file, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, source], check=True
    )
    return next(scratch.glob("*.whl"))


def check_contents(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    wanted = set()
    for folder, prefix in (("hsbench", ""), ("kernels", "hsbench/"), ("baselines", "hsbench/")):
        files = (path for path in (CHECKOUT / folder).rglob("*") if path.is_file())
        wanted |= {
            prefix + path.relative_to(CHECKOUT).as_posix()
            for path in files
            if "__pycache__" not in path.parts
        }
    wanted -= {"hsbench/kernels", "hsbench/baselines"}  # the links, where they are files
    assert packed == wanted, f"missing: {wanted - packed}; extra: {packed - wanted}"


def install(wheel, environment):
    venv.create(environment)
    python = environment / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True
    )
    # Dependencies are borrowed, as torch takes gigabytes. A folder added this way has its own .pth files
    # ignored, so the editable install of the checkout stays invisible.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))


def check_commands(scratch):
    """They may not write into the install, which can be read-only. File modes would not stop root."""
    installed = set((scratch / "environment").rglob("*"))
    photo = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
    Image.fromarray(photo).save(scratch / "photo.jpg")
    for command in ("predict photo.jpg", "run --models tcssa,rdfnet --out run"):
        done = subprocess.run(
            [scratch / "environment/bin/hsbench", *command.split()],
            cwd=scratch,
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "HSBENCH_CACHE": str(scratch / "cache")},
        )
        assert done.returncode == 0, done.stderr
        assert not re.search("warn|leak", done.stderr, re.I), done.stderr
    assert set((scratch / "environment").rglob("*")) == installed
    assert (scratch / "predictions/photo.mat").is_file()
    assert "tcssa (pretrained)" in (scratch / "run/report.html").read_text()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        wheel = build_wheel(Path(name))
        check_contents(wheel)
        install(wheel, Path(name, "environment"))
        check_commands(Path(name))
    print(f"{wheel.name} holds every file, and run and predict work from it.")
