"""Recipes: TOML files that name stages and set heads. The built-in ones lie beside this file."""

from memefuse.pipeline.recipes.recipe import Feature, Recipe, StageRecipe, Variant, read_recipe

__all__ = ["Feature", "Recipe", "StageRecipe", "Variant", "read_recipe"]
