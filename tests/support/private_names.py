"""Finds where Python source uses a private name of PyTorch's, or patches it.

An attribute does not say whose object it is on. So one that starts with an underscore counts as
PyTorch's, unless the source defines it or Python does.
"""

import ast
import re

PYTHONS = {"_asdict", "_fields", "_getframe", "_make", "_replace"}


def is_private(name):
    return bool(re.match(r"_[^_]", name))


def is_forbidden_module(name):
    """unittest's only use in a library is to patch."""
    top, *inner = name.split(".")
    return top == "unittest" or (top == "torch" and any(map(is_private, inner)))


def defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def imported(node):
    """Each full name that a statement imports, and the variable that it binds."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for each in node.names:
            yield prefix + each.name, each.asname or each.name.partition(".")[0]


def uses(tree, ours):
    def is_foreign(name):
        return is_private(name) and name not in ours and not name.startswith("_hlow")

    imports = [(node, *each) for node in ast.walk(tree) for each in imported(node)]
    yield from ((node, name) for node, name, _ in imports if is_forbidden_module(name))
    torchs = {variable for _, name, variable in imports if name.partition(".")[0] == "torch"}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("aten")):  # Operators are what hlow lowers, private or not.
                pass
            case ast.Attribute(_, name, context):
                is_torchs = ast.unparse(node).partition(".")[0] in torchs
                is_patch = is_torchs and not isinstance(context, ast.Load)
                if is_patch or (is_private(name) if is_torchs else is_foreign(name)):
                    yield node, ast.unparse(node)
            case ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]
            ) | ast.Subscript(ast.Attribute(_, "__dict__"), ast.Constant(name)) if is_foreign(name):
                yield node, name
            case ast.Constant(str(name)) if is_forbidden_module(name):
                yield node, name


def private_uses(files):
    """`files` has the text of each, by its path."""
    trees = {path: ast.parse(text) for path, text in files.items()}
    ours = PYTHONS.union(*map(defined_names, trees.values()))
    return [
        f"{path}:{node.lineno} uses {name}"
        for path, tree in trees.items()
        for node, name in uses(tree, ours)
    ]
