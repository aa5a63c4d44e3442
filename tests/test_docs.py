"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from hsbench import create_model
from hsbench.experiment.cost import Costs
from hsbench.results import Row, save_rows
from support.commands import write_scenes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [match[1] for line in lines if (match := re.match(r"(?:\.venv/bin/)?hsbench ([^#]*)", line))]


def pages_with(content):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if content(page)], ids=lambda page: page.name
    )


@pages_with(lambda page: blocks(page, "python"))
@pytest.mark.usefixtures("hsbench", "no_figures")
def test_python_examples_run(page):
    Image.new("RGB", (9, 7), "teal").save("photo.jpg")
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


def lay_out_files():
    """Small stand-ins for the files that the examples name."""
    write_scenes(Path("my_cubes"), train=2, test=1)
    for folder in ("true_cubes", "their_cubes"):
        Path(folder).mkdir()
        shutil.copy("my_cubes/test/scene100.mat", f"{folder}/a.mat")
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/a.png"):
        Image.effect_noise((40, 30), 50).convert("RGB").save(name)
    savemat("mask.mat", {"mask": np.eye(24, 28) + 0.1})
    savemat("capture.mat", {"meas_real": np.ones((24, 38))})
    torch.save(create_model("mst_plus_plus", 6).state_dict(), "mst_plus_plus.pth")
    for folder in ("examples", "reports"):
        shutil.copytree(ROOT / folder, folder)


def shrunk(command):
    """The same options on the stand-in data, at the least budget. Of a repeated option, the last counts."""
    command = re.sub(r"--models (all|\S+,\S+,\S+,\S+)", "--models tcssa,gap_tv", command)
    command = re.sub(r"--dataset \S+( --data \S+)?", "--dataset my_cubes", command)
    command = re.sub(r"--validation \S+", "--validation 1", command)
    command = re.sub(r"(--zoom|--patch) \S+", r"\1 4,4,8,8", command)
    if command.startswith(("run", "train")):
        command = re.sub(r"--minutes \S+", "--preset quick", command)
        command += " --dataset my_cubes --steps 1 --batch-size 1 --patch-size 8"
    if command.startswith("profile"):
        command = command.replace("--compile", "") + " --size 8"
    return command


@pages_with(commands)
@pytest.mark.usefixtures("no_figures")
def test_command_examples_run(page, hsbench, monkeypatch):
    monkeypatch.setattr("hsbench.experiment.runner.measure_costs", lambda *_: Costs(madds=1))
    lay_out_files()
    if "report mine" in page.read_text(encoding="utf-8"):
        save_rows(Path("mine"), [Row("tcssa", "rgb", params=1)])
    if page.name == "tutorial.md":
        Path("specnet.py").write_text(blocks(page, "python")[0])
    for command in commands(page):
        outcome = hsbench(shrunk(command))
        assert outcome.status == 0, f"{command}\n{outcome.err}"
    for name in re.findall(r"\\(?:input|includegraphics)[^{]*\{(.*?)\}", "".join(blocks(page, "latex"))):
        assert list(Path().glob(name.replace("demo", "my-cubes") + ".*")), name


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
