"""Seeded random programs, for tests/support/random_programs.py to run against eager."""
