"""What happens when the program forks. Where there is no fork, these calls do nothing."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import ref

T = TypeVar("T")

_resets: dict[ref[Any], Callable[[Any], object]] = {}


def at_fork(**hooks: Callable[[], object]) -> None:
    """Register a module's hooks, as `os.register_at_fork` does."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def reset_in_child(owner: T, reset: Callable[[T], object]) -> None:
    """Call `reset(owner)` in each forked child for as long as `owner` lives. `reset` must not hold on to it."""
    _resets[ref(owner, _resets.pop)] = reset


def _reset_all() -> None:
    for held, reset in _resets.copy().items():
        if (owner := held()) is not None:
            reset(owner)


at_fork(after_in_child=_reset_all)
