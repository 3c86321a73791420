"""The standard modules that Python loads only at their first use, when a component has no files.

They are the codecs and `strptime`, with what those import. The build keeps their source, as it
would take most of a second to load them all.
"""

import encodings
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_CODECS = encodings.__path__[0]
_OTHERS = ("_strptime", "base64", "calendar", "locale", "quopri", "stringprep")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


_sources = {name: _read(f"{os.path.dirname(_CODECS)}/{name}.py") for name in _OTHERS} | {
    f"encodings.{file.removesuffix('.py')}": _read(f"{_CODECS}/{file}")
    for file in os.listdir(_CODECS)
    if file.endswith(".py")
}


class _Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _sources else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(_sources[module.__name__], f"{module.__name__}.py", "exec"), vars(module))


sys.meta_path.append(_Importer())
