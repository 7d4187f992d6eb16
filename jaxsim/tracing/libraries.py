"""A library's functions, called from within the user's code."""

import contextlib
import contextvars
from typing import Any

from jaxsim.tracing.user_code import user_code


def library_code() -> contextlib.AbstractContextManager[Any]:
    """Call in here code that reads nothing of the user's but its arguments. JAX may then use what it has cached."""
    return contextvars.Context().run(user_code)  # An empty context belongs to no pass over the user's code.
