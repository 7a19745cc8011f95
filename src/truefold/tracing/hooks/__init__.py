"""Hooks that record events for each kind of patched call.

A hook is a generator function of a `TraceState` and an `InterceptedCall`. It inspects the arguments,
yields so that the call runs, and receives the result. A hook that returns before yielding ignores the call.
"""

from collections.abc import Generator
from typing import Any

HookGenerator = Generator[None, Any, None]
