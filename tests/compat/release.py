"""The release that today's code must stay compatible with. Run it to print where its source is."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COMMIT = "059922912d9a3172e9072b9b4c9c16191950ea80"

ROOT = Path(__file__).resolve().parents[2]


class NoHistoryError(Exception):
    pass


def source_tree() -> Path:
    """Unpacks the release under build/, once, and generates its Python stubs."""
    tree = ROOT / "build" / f"release-{COMMIT[:7]}"
    if tree.exists():
        return tree
    git = ["git", "-C", str(ROOT)]
    if not shutil.which("git") or subprocess.run([*git, "cat-file", "-e", COMMIT]).returncode:
        raise NoHistoryError(
            f"compatibility is not checked: this checkout's history lacks the release, {COMMIT[:7]}"
        )
    tree.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        archive = subprocess.check_output([*git, "archive", "--prefix=tree/", COMMIT])
        subprocess.run(["tar", "-xC", scratch], input=archive, check=True)
        subprocess.run([sys.executable, f"{scratch}/tree/client/python/hatch_build.py"], check=True)
        Path(scratch, "tree").rename(tree)
    return tree


if __name__ == "__main__":
    try:
        print(source_tree())
    except NoHistoryError as error:
        sys.exit(str(error))
