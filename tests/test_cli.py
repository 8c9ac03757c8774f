"""The imports of a new process, its compile notice, and the options of `o2p` itself."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import o2p
from o2p import cli
from o2p.commands.completion import list_completions

# A command whose one small kernel is compiled in another process, as a worker's are.
COMMAND = """
import subprocess, sys
from o2p import cli
from o2p.commands import run
run.run_command = lambda **_: subprocess.run([sys.executable, "-c", "from o2p.one import f; f(1); f(1.0)"], check=True)
sys.exit(cli.main(["run"]))
"""


def run_python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)


def list_imports(*words):
    process = run_python("-X", "importtime", "-m", "o2p", *words, check=True)
    return process, set(re.findall(r"\| +(\w+)", process.stderr))


def test_help_imports_no_numerical_library():
    process, modules = list_imports("--help")
    assert "segment" in process.stdout and "argparse" in modules
    assert not modules & {"numpy", "numba", "scipy", "cv2", "PIL", "h5py", "hydra", "joblib"}


def test_segment_imports_nothing_of_the_experiments(toy, tmp_path):
    _, modules = list_imports(
        "segment", toy.root / "JPEGImages/shapes_000.jpg", "--model", toy.out / "model.h5", "--out", tmp_path
    )
    assert "numba" in modules
    assert not modules & {"hydra", "omegaconf", "pandas", "sklearn", "matplotlib", "jinja2", "torch", "distributed"}


def test_read_only_installation_compiles_once_and_prints_a_notice(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.h5")
    package = shutil.copytree(Path(o2p.__file__).parent, tmp_path / "o2p", ignore=ignored)
    (package / "one.py").write_text("from o2p.jit.options import jit_strict\n@jit_strict\ndef f(x): return x")
    for directory in [path.parent for path in package.rglob("__init__.py")]:
        (directory / "__pycache__").touch()  # unlike permissions, a file in the directory's path also stops root

    def run_with_home(home, *words):
        variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        return run_python(*words, cwd=tmp_path, env=variables | {"HOME": str(home), "XDG_CACHE_HOME": str(home)})

    first, second = (run_with_home(tmp_path / "home", "-c", COMMAND) for _ in range(2))
    assert first.returncode == second.returncode == 0
    assert re.fullmatch("o2p: compiling.*\n", first.stderr) and second.stderr == ""
    (error,) = run_with_home(package / "__pycache__", "-m", "o2p", "segment", package / "one.py").stderr.splitlines()
    assert "NUMBA_CACHE_DIR" in error


def test_version_prints_the_installed_version():
    assert re.fullmatch(r"o2p \d+\.\d+\S*\n", run_python("-m", "o2p", "--version", check=True).stdout)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("o2p ru", ["run"]),
        ("o2p run --mul", ["--multirun"]),
        ("o2p run exp", ["experiment="]),
        ("o2p run recipe=", ["recipe=classic", "recipe=deep", "recipe=paper"]),
        ("o2p run experiment=table5 protocol.sp", ["protocol.splits="]),
        ("o2p score x", []),
    ],
)
def test_list_completions_follows_the_command_and_experiment(line, expected):
    assert list_completions(cli.build_parser(), line) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_shell_completion_installs_a_bash_function():
    script = 'o2p() { "$0" -m o2p "$@"; }; eval "$(o2p -sc install=bash)"; _o2p_complete; echo "${COMPREPLY[@]}"'
    environment = os.environ | {"COMP_LINE": "o2p run experiment=de seed=1", "COMP_POINT": "21"}
    output = subprocess.check_output(["bash", "-c", script, sys.executable], env=environment, text=True)
    assert output == "experiment=demo\n"
