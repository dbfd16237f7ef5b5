"""Seeded random programs, for tests/random_programs.py to run against eager."""
