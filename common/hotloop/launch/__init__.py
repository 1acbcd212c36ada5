"""From a command line to a run. All that knows Hydra, or a recipe's config, is here."""

from hotloop.launch.config import Factory, RunConfig
from hotloop.launch.recipes import Recipe, load_recipe, recipe
from hotloop.launch.resumable import Rates, ResumableConfig, TrainingConfig

__all__ = [
    "Factory",
    "Rates",
    "Recipe",
    "ResumableConfig",
    "RunConfig",
    "TrainingConfig",
    "load_recipe",
    "recipe",
]
