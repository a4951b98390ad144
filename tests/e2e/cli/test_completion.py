"""Presses Tab in real shells."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest
from harness import BIN, eventually, run
from system import SYSTEM, need_programs

# How to start each shell without the user's settings, and how it loads the script.
SHELLS = {
    "bash": (["--norc"], "source <(gpuferry completion bash)"),
    "zsh": (
        ["-f"],
        "bindkey -e; autoload compinit; compinit -uD; source <(gpuferry completion zsh)",
    ),
    "fish": (["--no-config"], "gpuferry completion fish | source"),
}

# What is typed before the Tab, and what that adds.
CASES = [
    ("upl", "oad"),
    ("--server localhost:1 --json ov", "erlap"),
    ("--tr", "ansport"),
    ("--transport sh", "ared"),
    ("info --transport=g", "rpc"),
    ("info --js", "on"),
    ("bench --dae", "mon-only"),
    ("info --dae", ""),
    ("bench --direction ro", "und-trip"),
    ("upload --kind h", "ost"),
    ("upload wei", "ghts.npy"),
    ("fma --keep 1 wei", "ghts.npy"),
    ("eval x x=wei", "ghts.npy"),
    ("eval -f wei", "ghts.npy"),
    ("eval x --exp", "lain"),
    ("download id -o wei", "ghts.npy"),
    ("download wei", ""),
    ("upload --shape wei", ""),
    ("completion z", "sh"),
]


@pytest.fixture(params=SHELLS)
def press_tab(request, tmp_path):
    """Returns a function that gives the arguments as they stand after a Tab."""
    need_programs(request.param)
    flags, load = SHELLS[request.param]
    env = {"PATH": f"{BIN}:{SYSTEM['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}
    keyboard, terminal = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", request.param, *flags, "-i"],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env=env,
    )

    def enter(keys):
        """Types a line that prints `gpuferry ARGUMENTS` in brackets."""
        os.write(keyboard, f"{keys}\n".encode())
        screen = bytearray()

        def printed():
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 4096))
            return re.search(r"\[gpuferry (.*)\]", screen.decode())

        return eventually(printed)[1]

    try:
        enter(f"{load}; printf '[%s]\\n' 'gpuferry ready'")
        # Ctrl-A goes to the start of the line, and Ctrl-E to its end.
        yield lambda typed: enter(f"gpuferry {typed}\t\x01echo \x05 | sed 's/.*/[&]/'")
    finally:
        shell.kill()
        shell.wait()
        os.close(keyboard)
        os.close(terminal)


def test_completes_commands_flags_choices_and_files(press_tab):
    Path("weights.npy").touch()
    assert [press_tab(typed) for typed, _ in CASES] == [typed + added for typed, added in CASES]


def test_an_unknown_shell_is_wrong_usage():
    done = run("gpuferry", "completion", "csh", status=2)
    assert (done.stdout, "bash,zsh,fish" in done.stderr) == ("", True)
