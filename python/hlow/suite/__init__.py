"""`python -m hlow.suite`: tests and a benchmark for a machine that has a GPU and no network.

_operators, _models, _training, _benchmark    the parts, each a table of cases
_progress                                     runs cases in another process, and keeps their results
"""
