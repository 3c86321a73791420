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

# A component that imports one of these needs a setting to load, so it has only those that it uses.
GRANTED = ("http", "state")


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
        used = [name for name in GRANTED if f"millrace_guest.{name}" in sys.modules]
        imports = " ".join(f"import {name};" for name in ["packed-types", *used])
        modules = ", ".join(f"_{name}" for name in ["late", *used])
        exports = " ".join(f"export {name};" for name in interfaces)
        shutil.copytree(SDK / "wit", work / "wit")
        (work / "wit/guest.wit").write_text(
            f"world guest {{ include imports; {imports} {exports} }}\n"
        )
        (work / "_component.py").write_text(
            f"from millrace_guest import {modules}\n"
            "from millrace_guest._exports import *\n"
            "import plugin\n"
        )
        shutil.copytree(SDK / "millrace_guest", work / "millrace_guest")
        command = ["componentize-py", "--quiet", "-d", "wit", "-w", "guest", "componentize"]
        command += ["-p", ".", "-p", str(folder), "-o", str(output), "_component"]
        return subprocess.call(command, cwd=work)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(build(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))
