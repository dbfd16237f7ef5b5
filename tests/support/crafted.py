"""Makes files that no library would write."""

import json
import zipfile
import zlib

NO_TENSORS = b"\2\0\0\0\0\0\0\0{}"
UNTYPED = ["none", None, [], None, 0, 0]


def tensor_type(*shape, dtype="float32"):
    return ["tensor", dtype, list(shape), None, 0, 0]


def value(number):
    return {"value": number}


def step(op, args, *results):
    return {"op": op, "args": args, "results": results, "place": 0}


def graph(steps=(), *, shape=(2, 2), results=1, **fields):
    """A saved program's graph.json. Value 0 is its input, and the last of `results` its output."""
    return {
        "trees": [],
        "bounds": [],
        "guards": [],
        "places": [["model.py", 1, "source"]],
        "types": [tensor_type(*shape), UNTYPED],
        "values": [["x", 0]] + [[None, 1]] * (results if steps else 0),
        "weights": [],
        "inputs": [{"name": "x", "value": 0}],
        "steps": steps,
        "outputs": [value(results if steps else 0)],
        "write_backs": [],
    } | fields


def saved(folder, document):
    """A saved program with this graph, which may be text, and a checksum that fits it."""
    text = (document if isinstance(document, str) else json.dumps(document)).encode()
    signature = {"format": "hlow", "version": 1, "crc32": {"graph.json": zlib.crc32(text)}}
    folder.mkdir()
    (folder / "graph.json").write_bytes(text)
    (folder / "signature.json").write_text(json.dumps(signature))
    (folder / "weights.safetensors").write_bytes(NO_TENSORS)
    (folder / "samples.safetensors").write_bytes(NO_TENSORS)
    return folder


def with_hole(source, target, entry, size):
    """Copies a zip, with `size` zeros that take no room on disk before one entry's contents."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if not name.endswith(entry):
                new.writestr(name, data)
                continue
            info = zipfile.ZipInfo(name)
            info.file_size = info.compress_size = size + len(data)
            info.CRC, info.header_offset = 0, new.fp.tell()  # PyTorch too can leave checksums out.
            new.fp.write(info.FileHeader(zip64=True))
            new.fp.seek(size, 1)
            new.fp.write(data)
            new.filelist.append(info)
            new.start_dir = new.fp.tell()
    return target
