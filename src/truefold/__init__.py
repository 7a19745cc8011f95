"""Can I trust this model's score?"""

from typing import Any

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that the command starts without scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def load_ipython_extension(shell: Any) -> None:
    from truefold.tracing.magic import TraceMagics

    shell.register_magics(TraceMagics)
