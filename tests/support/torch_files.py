"""Writes PyTorch's checkpoints without PyTorch."""

import collections
import io
import pickle
import struct
import zipfile

import numpy as np

STORAGES = {"Float": "f4", "Half": "f2", "Long": "i8", "Byte": "u1", "ComplexDouble": "c16"}


class Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def view(torch_names, storage, offset, shape, strides):
    return Call(torch_names["_rebuild_tensor_v2"], storage, offset, shape, strides, False, collections.OrderedDict())


def save(path, root, torch_names, protocol=2, zipped=True, order="<"):
    """NumPy arrays under `root` become storages."""
    storages = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            storages[str(id(value))] = value
            [kind] = [name for name, dtype in STORAGES.items() if value.dtype == dtype]
            return (
                "storage",
                torch_names[f"{kind}Storage"],
                str(id(value)),
                "cpu",
                value.size,
                *([] if zipped else [None]),
            )

    body = io.BytesIO()
    Pickler(body, protocol).dump(root)
    if not zipped:
        header = b"".join(pickle.dumps(value, protocol) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
        data = b"".join(struct.pack("<q", storage.size) + storage.tobytes() for storage in storages.values())
        path.write_bytes(header + body.getvalue() + pickle.dumps(list(storages), protocol) + data)
        return
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if protocol == 5 else zipfile.ZIP_STORED) as archive:
        archive.writestr("any/data.pkl", body.getvalue())
        archive.writestr("any/byteorder", "big" if order == ">" else "little")
        for key, storage in storages.items():
            archive.writestr(f"any/data/{key}", storage.astype(storage.dtype.newbyteorder(order)).tobytes())
