import numpy as np


def figure(value: float, digits: int = 3) -> str:
    """To that many significant digits, but a whole number is never rounded further."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")
