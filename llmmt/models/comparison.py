"""The one comparison by which a short cut is judged against the plain path."""

from torch import Tensor


def agrees(actual: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    """Whether the error's norm is within `tolerance` of the expected norm. NaN never agrees."""
    if actual.shape != expected.shape:
        return False
    return bool((actual.float() - expected.float()).norm() <= tolerance * expected.float().norm())
