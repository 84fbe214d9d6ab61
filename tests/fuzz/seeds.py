"""Writes a starting corpus for each fuzzer, with the formats' own libraries: seeds.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
ONNX_TESTS = Path("/usr/share/libonnx-testdata/data/node")


def main() -> None:
    folders = {name: Path(sys.argv[1]) / name for name in ("safetensors", "npy", "onnx")}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)

    for i, dtype in enumerate(DTYPES):
        array = np.arange(6).reshape(1, 2, 3).astype(dtype)
        tensors = {'a"\n\u00e9\U0001f600': array, "empty": array[:0], "b": np.array(1.5)}
        save_file(tensors, folders["safetensors"] / str(i), {"key": "value"} if i % 2 else None)
        stored = np.asfortranarray(array.astype(array.dtype.newbyteorder())) if i % 2 else array
        with open(folders["npy"] / str(i), "wb") as file:
            np.lib.format.write_array(file, stored, version=(i % 3 + 1, 0))

        listed = helper.make_tensor("v", helper.np_dtype_to_tensor_dtype(array.dtype), [6], array)
        graph = helper.make_graph(
            [helper.make_node("Add", ["w", "v"], ["y"])],
            "weights",
            [],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 3])],
            [numpy_helper.from_array(array, "w"), listed],
        )
        onnx.save(helper.make_model(graph), folders["onnx"] / f"weights{i}.onnx")

    for model in ONNX_TESTS.glob("*/model.onnx"):
        if model.stat().st_size <= 4096:
            (folders["onnx"] / model.parent.name).write_bytes(model.read_bytes())


if __name__ == "__main__":
    main()
