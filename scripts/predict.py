"""Label new images with a saved model: python scripts/predict.py RUN_FOLDER IMAGES..."""

import hotloop.startup  # noqa: F401

from hotloop.tools.images.predict import main

if __name__ == "__main__":
    main()
