"""Combine two experiments' flows: python scripts/combine.py FLOW FLOW"""

import hotloop.startup  # noqa: F401

from hotloop.tools.combine import main

if __name__ == "__main__":
    main()
