"""Arrays as the bytes of an .npz file, which storage can write to any address."""

import io
from typing import Any

import numpy as np


def packed(*unnamed: Any, **named: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, *unnamed, allow_pickle=False, **named)
    return content.getvalue()
