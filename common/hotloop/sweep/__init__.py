"""Sweeps: members that train in one program, and the ranking of any sweep's runs."""
