"""Reads the output of BenchmarkMatmul, times the same matmuls in cuBLAS, and prints the ratios.

cuBLAS writes bf16 here, half the bytes that treepo writes.
"""

import re
import sys
import time

import torch


def microseconds(outputs: int, inputs: int, rows: int) -> float:
    copies = -(-(400 << 20) // (2 * outputs * inputs))
    weights = [torch.randn(outputs, inputs, dtype=torch.bfloat16, device="cuda") for _ in range(copies)]
    x = torch.randn(rows, inputs, dtype=torch.bfloat16, device="cuda")
    y = x @ weights[0].T
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for weight in weights:
            torch.mm(x, weight.T, out=y)

    def replay(times: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / times

    return replay(int(0.2 / replay(4)) + 1) / copies * 1e6


def main() -> None:
    print("| outputs x inputs | rows | treepo, µs | cuBLAS, µs | speed against cuBLAS | TFLOP/s |\n" + "|---" * 6 + "|")
    for *shape, figure in re.findall(r"Matmul/(\d+)x(\d+)/(\d+).* ([\d.]+) us/matmul", sys.stdin.read()):
        (outputs, inputs, rows), ours = map(int, shape), float(figure)
        theirs, rate = microseconds(outputs, inputs, rows), 2e-6 * outputs * inputs * rows / ours
        print(f"| {outputs} x {inputs} | {rows} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {rate:.0f} |")


main()
