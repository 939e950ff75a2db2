"""Survey calibration that is right, or refuses and says why."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import Check, calibrate, check, from_weights, targets_from, template
    from .areas import AreaFit, calibrate_areas
    from .errors import ConvergenceError, InfeasibleError, InputError, NegativeWeightsWarning, SteelyardError
    from .files.api import read, read_targets
    from .fit import Fit
    from .report.refusal import refusal_report
    from .simulation.compare import compare
    from .simulation.example import example
    from .targets.stated import households, means, shares, totals

__version__ = "0.1.0"
__all__ = [
    "AreaFit", "Check", "ConvergenceError", "Fit", "InfeasibleError", "InputError", "NegativeWeightsWarning",
    "SteelyardError", "calibrate", "calibrate_areas", "check", "compare", "example", "from_weights", "households",
    "means", "read", "read_targets", "refusal_report", "shares", "targets_from", "template", "totals",
]  # fmt: skip

# Names are loaded on first use, so that the command can show its help without NumPy or polars.
_MODULES = (
    "errors", "targets.stated", "api", "areas", "files.api",
    "simulation.example", "simulation.compare", "report.refusal",
)  # fmt: skip


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if (found := getattr(import_module(f".{module}", __name__), name, None)) is not None:
                globals()[name] = found
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
