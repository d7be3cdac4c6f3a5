"""Runs every shell and Python block of the README and the manual, in a copy of the checkout.

The README comes first, since its blocks install the command and the package for the others. The
Rust blocks are doctests.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(*languages):
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(r"^```(\S+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if block[1].split(",")[0] in languages:
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(page, block[1], block[2], id=f"{page.name}:{line}")


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("docs") / "tilewright"
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, copy / name)
    return copy


@pytest.mark.parametrize(("page", "language", "code"), list(blocks(*RUNNERS)))
def test_example_runs(checkout, page, language, code):
    installed = checkout.parent / "installed"
    folders = [installed / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    environment = {
        "CARGO_TARGET_DIR": str(ROOT / "target"),
        **os.environ,
        "CARGO_INSTALL_ROOT": str(installed),
        "PATH": os.pathsep.join(map(str, folders)),
    }
    ran = subprocess.run([*RUNNERS[language], code], cwd=checkout, env=environment, check=False)
    stated = re.search(r"# exits with (\d+)", code)
    assert ran.returncode == (int(stated[1]) if stated else 0)


@pytest.mark.parametrize(("page", "language", "code"), list(blocks("rust")))
def test_rust_example_is_a_doctest(page, language, code):
    assert language == "rust"
    assert f'include_str!("../{page.relative_to(ROOT)}")' in (ROOT / "src/lib.rs").read_text()
