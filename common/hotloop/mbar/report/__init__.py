"""An analysis as tables and plots."""
