"""Checks for results that are not unique, such as the signs of a factorisation.

Each module here has CHECKS, from an OpInfo's name to a function(case, sample, actual) that raises
an AssertionError. Shapes and dtypes have been compared by then.
"""

import importlib
import pkgutil

CHECKS = {}
for module in pkgutil.iter_modules(__path__):
    CHECKS |= importlib.import_module(f"{__name__}.{module.name}").CHECKS
