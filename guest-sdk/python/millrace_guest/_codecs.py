"""Loads every codec. Python would load each at its first use, when a component has no files."""

import encodings
import importlib
import os
from contextlib import suppress

for _file in os.listdir(encodings.__path__[0]):
    if not _file.startswith("_"):
        # Some are for Windows, and one needs bzip2.
        with suppress(ImportError):
            importlib.import_module(f"encodings.{_file.partition('.')[0]}")
