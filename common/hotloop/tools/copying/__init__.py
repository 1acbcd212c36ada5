"""Write a recipe, and only what it needs, as a project of its own."""
