"""The peak megabytes of a process that trains for some steps, importing and compiling included.

python benchmarks/training_memory.py train_resnet18 paddlefx|eager BATCH [STEPS]
"""

import json
import sys
from pathlib import Path

import paddle

import race
import workloads


def resident_megabytes(field="VmRSS"):
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def main(workload, engine, batch, steps=6):
    layer, inputs = workloads.build(workload)
    inputs = [x[paddle.arange(int(batch)) % len(x)] for x in inputs]
    run = layer
    if engine == "paddlefx":
        import paddlefx  # the eager process must not pay for it

        run = paddlefx.compile(layer, full_graph=True)
    step, peaks = race.training_step(run, layer, 0.0), []
    for _ in range(int(steps)):
        step(*inputs)
        peaks.append(resident_megabytes("VmHWM"))
    print(json.dumps({"peak": peaks[-1], "grown_in_last_half": peaks[-1] - peaks[len(peaks) // 2]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
