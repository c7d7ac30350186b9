"""Check the sizes that a recipe gives to a baseline."""

from data_tools.errors import OpmixError


def require_size(name: str, size: int, most: int, least: int = 1) -> None:
    """Refuse a value of `model.forecaster.NAME` that is not between `least` and `most`."""
    if not least <= size <= most:
        raise OpmixError(f"model.forecaster.{name}={size} is out of range. Use {least} to {most:,}.")
