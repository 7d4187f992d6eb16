"""Opening pickles from other versions, in which jaxsim's classes may have lived in other modules."""

import io
import pickle
import sys
from typing import Any

import jaxsim

# A pickle of format 1 holds its method outside our bytes, so Python itself looks for the method's module.
for _module in ("operational", "posterior", "pursuit", "steered"):
    sys.modules.setdefault(f"jaxsim.methods.{_module}", jaxsim)


class _ByPublicName(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ModuleNotFoundError, AttributeError):
            is_ours = module.startswith("jaxsim.") and hasattr(jaxsim, name)
            if not is_ours:
                raise
        return getattr(jaxsim, name)


def loads(data: bytes) -> Any:
    """As `pickle.loads`, but a public class that is no longer in the module that the pickle names is found by name."""
    return _ByPublicName(io.BytesIO(data)).load()
