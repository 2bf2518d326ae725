"""Two ways to deploy: a model in three parts, and a kernel as a system library."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import planish as pl
from planish import te

# planish_runtime holds no compiler.
SERVER = """
import numpy as np
import planish_runtime

module = planish_runtime.load_module("resnet18.so", graph="resnet18.json")
module.load_params(open("resnet18.params", "rb").read())
module.set_input(data=np.load("image.npy"))
module.run()
np.save("scores.npy", module.get_output(0))
"""

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    model = pl.compile("zoo:resnet18")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    [scores] = model.run({"data": image}).values()

    model.export(folder / "resnet18.so", graph=folder / "resnet18.json", params=folder / "resnet18.params")
    np.save(folder / "image.npy", image)
    subprocess.run([sys.executable, "-c", SERVER], cwd=folder, check=True)
    difference = np.abs(np.load(folder / "scores.npy") - scores).max()
    print("another process differs by", difference)
    assert difference <= 1e-5

    # An object, linked into any library or program, registers itself by name.
    n = te.var("n")
    a, b = te.placeholder((n,), name="a"), te.placeholder((n,), name="b")
    c = te.compute((n,), lambda i: a[i] + b[i], name="c")
    te.build(te.create_schedule(c.op), [a, b, c], name="add").export(folder / "add.o", system_lib=True)
    subprocess.run(["cc", "-shared", "add.o", "-o", "kernels.so"], cwd=folder, check=True)

    ctypes.CDLL(str(folder / "kernels.so"))
    total = np.empty(3, np.float32)
    pl.system_lib()["add"](np.ones(3, np.float32), np.arange(3, dtype=np.float32), total)
    assert total.tolist() == [1, 2, 3]
