"""Files pass both ways between graphdsl and NumPy or safetensors, and Graphviz draws any name."""

import itertools
import unittest
from xml.etree import ElementTree

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import output_of, program, scratch_folder

NAMES = ["a \"b\" 'c' \\n \\N\\", "two\nlines", "&amp; <i>{x|y}", "é中😀\u202e"]


class Formats(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.copy = program("copy_files")
        cls.folder = scratch_folder(cls)

    def test_npy_in_any_layout(self) -> None:
        dtypes = ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?"]
        given = self.folder / "given.npy"
        for dtype, byte_order, order, shape, name in itertools.product(
            dtypes, "<>", "CF", [(), (2, 0), (2, 3, 4)], ["plain.npy", "fortran.npy"]
        ):
            array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
            np.save(given, array.astype(byte_order + dtype, order=order))
            output_of(self.copy, given, self.folder / name)
            np.testing.assert_array_equal(np.load(self.folder / name), array, strict=True)

    def test_safetensors_with_any_name(self) -> None:
        dtypes = [torch.bfloat16, torch.float32, torch.int64, torch.bool]
        tensors = {n: torch.arange(6).view(2, 3).to(d) for n, d in zip(NAMES, dtypes, strict=True)}
        metadata = {name: name for name in NAMES}
        given, copy = self.folder / "given.safetensors", self.folder / "copy.safetensors"
        save_file(tensors, given, metadata)
        output_of(self.copy, given, copy)
        torch.testing.assert_close(load_file(copy), tensors, rtol=0, atol=0)
        self.assertEqual(safe_open(copy, "pt").metadata(), metadata)

    def test_graphviz_draws_names_as_text(self) -> None:
        given, picture = self.folder / "names.safetensors", self.folder / "names.dot"
        save_file({name: torch.zeros(1) for name in NAMES}, given)
        output_of(self.copy, given, picture)
        svg = ElementTree.fromstring(output_of("dot", "-Tsvg", picture))
        drawn = {text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")}
        self.assertEqual(drawn, {"f32[1]", *"\n".join(NAMES).split("\n")})
