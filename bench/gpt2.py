#!/usr/bin/env python3
"""Time examples/gpt2 against transformers on PyTorch, and compare their tokens.

Needs torch and transformers, and downloads GPT-2.
"""

import argparse
import os
import re
import subprocess
import sys
import time

import torch
from huggingface_hub import snapshot_download
from report import build, publish, table, thread_counts
from transformers import AutoTokenizer, GPT2LMHeadModel

FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
PROMPT = "The meaning of life is"
TOKENS = 65


def ours(folder: str) -> tuple[float, list[int]]:
    """Milliseconds for each token after the first, and all tokens."""
    command = [str(build("examples/gpt2")), folder, PROMPT, "--tokens", str(TOKENS), "--ids"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (milliseconds,) = re.findall(r"([\d.]+) ms a token", done.stderr)
    return float(milliseconds), [int(word) for word in done.stdout.split()]


@torch.inference_mode()
def theirs(model: torch.nn.Module, prompt: list[int]) -> tuple[float, list[int]]:
    """The same, by a bare loop with a cache, without the overhead of `generate`."""
    out = model(torch.tensor([prompt]), use_cache=True)
    tokens = [*prompt, int(out.logits[0, -1].argmax())]
    start = time.perf_counter()
    for _ in range(TOKENS - 1):
        out = model(torch.tensor([tokens[-1:]]), out.past_key_values)
        tokens.append(int(out.logits[0, -1].argmax()))
    return (time.perf_counter() - start) * 1000 / (TOKENS - 1), tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side (default 3)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    build("examples/gpt2")
    folder = snapshot_download("openai-community/gpt2", allow_patterns=FILES)
    model = GPT2LMHeadModel.from_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(folder).encode(PROMPT)
    cores = sorted(os.sched_getaffinity(0))
    rows = []
    for threads in reversed(thread_counts()):
        os.sched_setaffinity(0, cores[:threads])
        torch.set_num_threads(threads)
        rounds = [(ours(folder), theirs(model, prompt)) for _ in range(args.rounds)]
        if any(mine[1] != other[1] for mine, other in rounds):
            sys.exit("the tokens differ from those of transformers")
        mine, other = (min(taken for taken, _ in side) for side in zip(*rounds, strict=True))
        rows.append([str(threads), f"{mine:.1f}", f"{other:.1f}", f"**{other / mine:.2f}**"])
    headings = ["threads", "graphdsl, ms", "transformers, ms", "transformers / graphdsl"]
    publish({"gpt2": table(headings, rows[::-1])}, write=args.write)


if __name__ == "__main__":
    main()
