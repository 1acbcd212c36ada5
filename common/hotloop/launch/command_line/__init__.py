"""From what was typed to Hydra's overrides, and `--help`."""
