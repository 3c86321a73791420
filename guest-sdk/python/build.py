"""Usage: python3 build.py FOLDER OUTPUT

Builds FOLDER/plugin.py into a component that exports the roles that it defines.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SDK = Path(__file__).resolve().parent


def find_interfaces(folder: Path) -> list[str]:
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(SDK), str(folder)]
    from millrace_guest.roles import interfaces

    importlib.import_module("plugin")
    return interfaces()


def build(folder: Path, output: Path) -> int:
    if not shutil.which("componentize-py"):
        sys.exit(
            f"componentize-py is missing. Install it by running this in {folder}:\n"
            "    python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1"
        )
    interfaces = find_interfaces(folder)
    if not interfaces:
        sys.exit(f"{folder}/plugin.py has no role. Mark a function with one, such as @stage.")

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        exports = "".join(f"export {name}; " for name in interfaces)
        wit = (SDK / "wit/plugin.wit").read_text(encoding="utf-8")
        world = f"{wit}\nworld guest {{ include imports; {exports}}}\n"
        (work / "guest.wit").write_text(world, encoding="utf-8")
        (work / "_component.py").write_text(
            "from millrace_guest._exports import *\nimport plugin\n"
        )
        shutil.copytree(SDK / "millrace_guest", work / "millrace_guest")
        command = ["componentize-py", "--quiet", "-d", "guest.wit", "-w", "guest", "componentize"]
        command += ["-p", ".", "-p", str(folder), "-o", str(output), "_component"]
        return subprocess.call(command, cwd=work)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(build(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))
