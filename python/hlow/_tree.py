"""How arguments and results nest: PyTorch's pytrees, with the built-in containers done here.

PyTorch's own treespec_loads is not used, because it needs PyTorch and imports whichever modules an
archive names.
"""

import collections
import contextlib
import enum
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hlow._error import Error
from hlow._pytorch import treespecs


@dataclass(frozen=True)
class Container:
    description: str
    keys: Sequence[Any]  # How each child is indexed, for messages.
    split: Callable[[Any], Sequence[Any] | None]  # None if the object is not such a container.
    join: Callable[[list[Any]], Any]
    children: "Sequence[Tree]"


Tree = Container | None  # None is a leaf.


# ---- Using a tree


def count_leaves(tree: Tree) -> int:
    return 1 if tree is None else sum(map(count_leaves, tree.children))


def flatten(tree: Container, value: Any, path: str) -> list[Any]:
    items = tree.split(value)
    if items is None:
        raise Error(f"{path} must be {tree.description}, but is {_describe(value)}")
    leaves = []
    for key, child, item in zip(tree.keys, tree.children, items, strict=True):
        if child is None:
            leaves.append(item)
        else:
            leaves += flatten(child, item, f"{path}[{key!r}]")
    return leaves


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    return tree.join([unflatten(child, leaves) for child in tree.children])


def _describe(value: Any) -> str:
    name = type(value).__name__
    if isinstance(value, Mapping):
        return f"a {name} with keys {list(value)}"
    return f"a {name} of length {len(value)}" if isinstance(value, tuple | list) else f"a {name}"


# ---- The kinds of container


def _sequence(
    kind: type[Sequence[Any]], children: list[Tree], join: Callable[[list[Any]], Any]
) -> Container:
    def split(value: Any) -> Sequence[Any] | None:
        return value if isinstance(value, kind) and len(value) == count else None

    count = len(children)
    return Container(f"a {kind.__name__} of length {count}", range(count), split, join, children)


def _mapping(keys: list[Any], children: list[Tree], make: Callable[[Any], Any]) -> Container:
    def split(value: Any) -> Sequence[Any] | None:
        fits = isinstance(value, Mapping) and value.keys() == key_set
        return [value[key] for key in keys] if fits else None

    def join(items: list[Any]) -> Any:
        return make(zip(keys, items, strict=True))

    key_set = set(keys)
    if len(key_set) != len(children):
        raise ValueError("keys and values differ in number")
    return Container(f"a dict with keys {keys}", keys, split, join, children)


def _registered(kind: type, context: Any, children: list[Tree]) -> Container:
    def split(value: Any) -> Sequence[Any] | None:
        if not isinstance(value, kind):
            return None
        items, found = node.flatten_fn(value)
        return list(items) if found == context and len(items) == len(children) else None

    def join(items: list[Any]) -> Any:
        return node.unflatten_fn(items, context)

    node = treespecs.flattener(kind)
    return Container(f"a {kind.__name__} of {context}", range(len(children)), split, join, children)


def _container(kind: Any, context: Any, children: list[Tree]) -> Container:
    """`kind` and `context` are as in a TreeSpec."""
    if kind in (tuple, list):
        return _sequence(kind, children, kind)
    if kind in (dict, collections.OrderedDict):
        return _mapping(context, children, kind)
    if kind is collections.defaultdict:
        return _mapping(context[1], children, functools.partial(kind, context[0]))
    if kind is collections.deque:
        return _sequence(kind, children, functools.partial(kind, maxlen=context))
    if kind is collections.namedtuple:
        return _sequence(tuple, children, context._make)
    return _registered(kind, context, children)


# ---- Making a tree


def from_spec(spec: Any) -> Tree:
    if spec.is_leaf():
        return None
    return _container(
        spec.type, spec.context, [from_spec(child) for child in treespecs.children(spec)]
    )


def flat(count: int) -> Container:
    return _sequence(tuple, [None] * count, tuple)


def flat_arguments(count: int) -> Container:
    return _sequence(tuple, [flat(count), _mapping([], [], dict)], tuple)


def from_json(text: str) -> Tree:
    """Reads what treespec_dumps wrote."""
    try:
        return _from_node(json.loads(text)[1])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Error(f"cannot read how the program's arguments or results nest: {error}") from None


_BUILT_IN = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (tuple, list, dict, collections.OrderedDict, collections.deque)
}


def _from_node(node: dict[str, Any]) -> Tree:
    name, context = node["type"], node["context"]
    if name is None:
        return None
    children = [_from_node(child) for child in node["children_spec"]]
    if name in _BUILT_IN:
        return _container(_BUILT_IN[name], _read_context(context), children)
    if name == "collections.defaultdict":
        return _mapping([_key(key) for key in context["dict_context"]], children, dict)

    registered = treespecs.serializers()
    classes = {treespecs.serialized_name(kind): kind for kind in registered}
    if name == "collections.namedtuple":
        known: Any = classes.get(context)
        if not known and len(node.get("fields", ())) == len(children) > 0:
            make: Any = collections.namedtuple
            known = make(context.rpartition(".")[2], node["fields"], rename=True)
        return _sequence(tuple, children, known._make if known else tuple)
    if name not in classes:
        return _stand_in(context, children)
    read = registered[classes[name]].from_dumpable_context or json.loads
    return _registered(classes[name], read(context), children)


def _read_context(text: str) -> Any:
    context = json.loads(text)
    return [_key(key) for key in context] if isinstance(context, list) else context


def _key(key: Any) -> Any:
    """Undoes what JSON does to a dict's key. An enum that is not imported gives its name."""
    if isinstance(key, list):
        return tuple(map(_key, key))
    if not isinstance(key, dict):
        return key
    module, _, name = key["fqn"].partition(":")
    # getattr would make a lazy module import whatever the archive names.
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return kind[key["name"]] if isinstance(kind, enum.EnumMeta) else key["name"]


def _stand_in(context: Any, children: list[Tree]) -> Container:
    """A dict in place of a class that is not registered here, or a tuple if it names no fields."""
    names = json.loads(context) if isinstance(context, str) and context[:1] == "[" else context
    if isinstance(names, list) and names and isinstance(names[0], list):
        names = names[0]  # A dataclass lists its fields, and then those that are None.
    named = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if named and len(names) == len(children):
        return _mapping(names, children, dict)
    return _sequence(tuple, children, tuple)


# ---- Writing a tree


def _to_node(spec: Any) -> dict[str, Any]:
    with contextlib.suppress(NotImplementedError, TypeError):
        return dict(json.loads(treespecs.dumps(spec))[1])
    node = {
        "type": treespecs.serialized_name(spec.type),
        "children_spec": [*map(_to_node, treespecs.children(spec))],
    }
    if spec.type is collections.namedtuple:
        return node | {
            "context": treespecs.serialized_name(spec.context),
            "fields": spec.context._fields,
        }
    write = treespecs.serializers()[spec.type].to_dumpable_context
    context = write(spec.context) if write else json.dumps(spec.context, default=repr)
    return node | {"context": context}


def to_json(spec: Any) -> str:
    """As treespec_dumps, but a class with no serialized name goes by its own."""
    return json.dumps([1, _to_node(spec)])
