"""Other programs' ways to lay targets out."""

from .choosing import from_dict, translate
from .common import HEADER_WORDS, Hints, SampleView, Translated

__all__ = ["HEADER_WORDS", "Hints", "SampleView", "Translated", "from_dict", "translate"]
