"""Write text with a trained model: python scripts/sample.py RUN_FOLDER --prompt TEXT"""

import hotloop.startup  # noqa: F401

from hotloop.tools.text.sample import main

if __name__ == "__main__":
    main()
