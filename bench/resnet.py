#!/usr/bin/env python3
"""Time ResNet-18 inference through ONNX import against ONNX Runtime, and compare the logits.

Needs torch, torchvision, onnxscript, onnxruntime and safetensors. The weights are random.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
from report import build, least_microseconds, publish, table, thread_counts
from safetensors.numpy import load_file, save_file


def export(model: Path, batch: int) -> Any:
    """Writes the model, and returns images for it."""
    torch.manual_seed(0)
    network, images = torchvision.models.resnet18().eval(), torch.randn(batch, 3, 224, 224)
    torch.onnx.export(
        network,
        (images,),
        model,
        input_names=["images"],
        output_names=["logits"],
        external_data=False,
        verbose=False,
    )
    return images.numpy()


def compare(model: Path, images: Any, threads: int, seconds: float) -> list[str]:
    inputs, outputs = model.with_name("inputs"), model.with_name("outputs")
    save_file({"images": images}, inputs)
    command = [build("bench/time_onnx"), threads, seconds, model, inputs, outputs]
    ours = float(subprocess.check_output([str(word) for word in command]))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    run = partial(session.run, ["logits"], {"images": images})
    np.testing.assert_allclose(load_file(outputs)["logits"], run()[0], rtol=1e-4, atol=1e-4)
    theirs = least_microseconds(run, seconds)
    times = [f"{time / 1000:.1f}" for time in (ours, theirs)]
    return [str(len(images)), str(threads), *times, f"**{theirs / ours:.2f}**"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each time (default 1)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "resnet18.onnx")
        for batch in (1, 8):
            images = export(model, batch)
            rows += [compare(model, images, threads, args.seconds) for threads in thread_counts()]
    headings = ["batch", "threads", "graphdsl, ms", "ONNX Runtime, ms", "ONNX Runtime / graphdsl"]
    publish({"resnet": table(headings, rows)}, write=args.write)


if __name__ == "__main__":
    main()
