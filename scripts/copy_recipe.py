"""Write a recipe as a project of its own: python scripts/copy_recipe.py RECIPE DEST"""

import hotloop.startup  # noqa: F401

from hotloop.tools.copying.command import main

if __name__ == "__main__":
    main()
