"""Runs hlow's text as someone else's compiler would: in jaxlib, with its default options."""

import jax
import jax.extend
import numpy as np
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

jax.config.update("jax_enable_x64", True)
ELEMENTS = {"float32": "f32", "float64": "f64", "int64": "i64", "int32": "i32", "bool": "i1"}


def refined(module, arrays):
    """Calls a dynamic @main from one with these arrays' shapes, and propagates them."""
    (inner,) = module.body.operations
    inner.attributes["sym_name"] = ir.StringAttr.get("dynamic")
    inner.attributes["sym_visibility"] = ir.StringAttr.get("private")
    given = [f"tensor<{''.join(f'{n}x' for n in a.shape)}{ELEMENTS[a.dtype.name]}>" for a in arrays]
    takes, gives = (", ".join(map(str, types)) for types in (inner.type.inputs, inner.type.results))
    count = len(inner.type.results)
    lines = [
        f"func.func public @main({', '.join(f'%a{i}: {t}' for i, t in enumerate(given))})",
        f"-> ({gives}) {{",
        *(
            f"%b{i} = stablehlo.convert %a{i} : ({own}) -> {wanted}"
            for i, (own, wanted) in enumerate(zip(given, inner.type.inputs, strict=True))
        ),
        f"%r:{count} = call @dynamic({', '.join(f'%b{i}' for i in range(len(given)))})",
        f": ({takes}) -> ({gives})",
        f"return {', '.join(f'%r#{i}' for i in range(count))} : {gives} }}",
    ]
    return mlir.refine_polymorphic_shapes(ir.Module.parse("\n".join([*lines, str(inner)])))


def verifies(text):
    with mlir.make_ir_context():
        return ir.Module.parse(text).operation.verify()


def run_text(text, *arrays):
    arrays = [np.asarray(array) for array in arrays]
    backend = jax.extend.backend.get_backend("cpu")
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        if "?x" in text:
            module = refined(module, arrays)
        executable = backend.compile_and_load(str(module), backend.devices()[:1])
    return [np.array(x) for x in executable.execute([jax.device_put(a) for a in arrays])]
