"""Say why a script is slow: python scripts/watch.py SCRIPT [its arguments]"""

from hotloop.tools.watch import main

if __name__ == "__main__":
    main()
