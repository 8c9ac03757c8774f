import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

SCRIPT = """
import os, signal, sys, tempfile
from o2p import cli
from o2p.commands import run
def run_command(**_):
    with tempfile.TemporaryDirectory(dir="."), open("result", "w") as file:
        signal.raise_signal(int(sys.argv[1]))
        for stream in (sys.stdout, sys.stderr) * 2:
            print("progress", file=stream, flush=True)
        os.write(2, b"a library's warning")
        file.write("complete")
run.run_command = run_command
sys.exit(cli.main(["run"]))
"""


def run_script(directory, signal_number, redirection="", **streams):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-c", SCRIPT, str(signal_number)]
    return subprocess.run(command, cwd=directory, **streams).returncode


@pytest.mark.parametrize("redirection", ["2>&-", ">&-", "<&- >&- 2>&-"])
def test_main_completes_with_closed_descriptors(tmp_path, redirection):
    assert run_script(tmp_path, signal.SIGHUP, redirection) == 0 and (tmp_path / "result").read_text() == "complete"


@pytest.mark.parametrize("open_channel", ["pipe", "openpty"])
def test_main_completes_after_the_reader_disconnects(tmp_path, open_channel):
    reader, writer = getattr(os, open_channel)()
    os.close(reader)
    exit_code = run_script(tmp_path, signal.SIGHUP, stdout=writer, stderr=writer)
    os.close(writer)
    assert exit_code == 0 and (tmp_path / "result").read_text() == "complete"


def test_main_cleans_up_on_sigterm(tmp_path):
    assert run_script(tmp_path, signal.SIGTERM) == 143 and [path.name for path in tmp_path.iterdir()] == ["result"]


def test_main_reports_memory_error_in_one_line(o2p_command, monkeypatch):
    monkeypatch.setattr("o2p.commands.run.run_command", lambda **_: bytearray(2**62))
    (line,) = o2p_command("run", fails=True)
    assert "out of memory" in line
