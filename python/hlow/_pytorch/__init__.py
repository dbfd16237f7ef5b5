"""Every private name of PyTorch's that hlow uses, and every patch of PyTorch, with its reason.

These may change in any release, so this is where to look when a new one breaks hlow. The rest of
the package keeps to public names and ATen's operators, except for `_device`, which has its own.

Import the module that you need. This file imports none, as some of them take seconds.
"""
