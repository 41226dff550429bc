"""Starts a module of this package in a fresh interpreter."""

import os
import subprocess
import sys
from typing import Any


def start_module(name: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Run the module `name` with this process's import path. `options` are those of `Popen`."""
    # -P keeps the current folder, which may be the evidence, off the path.
    command = [sys.executable, "-P", "-m", name, *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.Popen(command, env=environment, **options)
