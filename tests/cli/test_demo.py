import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_demo_leaves_other_people_s_folders_alone(tallymc):
    Path("counts.csv").write_text("mine")
    assert "holds other things" in tallymc("demo", "--out", ".").err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def install(source, target):
    """Install tallymc alone. Its dependencies are those of the tests, so no network is needed."""
    line = ["--offline", "--no-deps", "--python", sys.executable, "--target", target, source]
    run("uv", "pip", "install", "--no-compile-bytecode", *line)


def make_read_only(folder):
    for package in [path.parent for path in folder.rglob("__init__.py")]:
        # Permissions do not stop root, but a file in the place of the cache folder does.
        shutil.rmtree(package / "__pycache__", ignore_errors=True)
        (package / "__pycache__").touch()
    for path in [folder, *folder.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("uv") and shutil.which("git")), reason="needs uv and git")
def test_the_demo_runs_twice_from_a_read_only_wheel_and_once_from_git(tmp_path):
    source, wheel_site, git_site = tmp_path / "source", tmp_path / "wheel", tmp_path / "git"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for line in ("init", "add .", "-c user.name=test -c user.email=test@invalid commit -m test"):
        run("git", *line.split(), cwd=source)
    run("uv", "build", "--offline", "--wheel", "--python", sys.executable, source)
    install(*(source / "dist").glob("*.whl"), wheel_site)
    install(f"git+{source.as_uri()}", git_site)
    assert files_in(git_site / "tallymc") == files_in(wheel_site / "tallymc")

    # -S leaves out the checkout, which a .pth file would put on the path.
    libraries = sysconfig.get_path("purelib")
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    make_read_only(wheel_site)
    installed = files_in(wheel_site)
    for site in (wheel_site, wheel_site, git_site):
        done = run(
            *(sys.executable, "-S", site / "bin" / "tallymc", "demo"),
            cwd=tmp_path,
            env=environment | {"PYTHONPATH": f"{site}{os.pathsep}{libraries}"},
        )
        assert int(re.search(r"(\d+) of these 100 calls are wrong", done.stdout)[1]) < 25
        assert "fall into 4 clusters" in done.stdout
        assert done.stderr == ""
    assert len(list(tmp_path.glob("tallymc-demo/*/report.html"))) == 2
    assert files_in(wheel_site) == installed
