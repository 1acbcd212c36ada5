"""Score a saved model on labelled images: python scripts/evaluate.py RUN_FOLDER DATA"""

import hotloop.startup  # noqa: F401

from hotloop.tools.images.evaluate import main

if __name__ == "__main__":
    main()
