"""Write a saved model for other programs: python scripts/export.py RUN_FOLDER"""

import hotloop.startup  # noqa: F401

from hotloop.tools.export import main

if __name__ == "__main__":
    main()
