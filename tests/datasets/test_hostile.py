"""Files that would run code or take all memory. Each is read by a process that may have little of either."""

import io
import os
import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
import torch
from numpy.lib import format as npy

from actspan.datasets.pickles import read_arrays, read_lists

ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
BOMB = f'<?xml version="1.0"?><!DOCTYPE d [<!ENTITY e0 "boom">{ENTITIES}]><d>&e11;</d>'
READ_CAPPED = """
import resource, sys
import h5py, openpyxl, psutil
from actspan import ActspanError
from actspan.datasets.layouts import feature_folder
from actspan.datasets.pickles import read_lists
from actspan.datasets.readers import read_annotations
if any(file.endswith(".pt") for file in sys.argv):
    import torch
cap = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
seconds = int(sum(psutil.Process().cpu_times()[:2])) + 10
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for file in sys.argv[1:]:
    try:
        if "pickle" in file:
            read_lists(file)
        elif file.endswith((".eaf", ".xlsx")):
            read_annotations(file)
        else:
            folder = feature_folder(file, "features")
            folder.find(folder.videos[0]).read()
    except ActspanError as error:
        print("MemoryError" if isinstance(error.__cause__, MemoryError) else error)
"""


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def with_header(descr, shape, data=b""):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + data


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_each_is_refused_with_its_cause(tmp_path):
    code, vast = Calls(os.mkdir, (str(tmp_path / "ran"),)), with_header("<f4", (10**6, 10**6))
    laughs = [0] * 100
    for _ in range(6):
        laughs = [laughs] * 100
    openpyxl.Workbook().save(tmp_path / "plain")
    with zipfile.ZipFile(tmp_path / "plain") as book:
        parts = {name: book.read(name) for name in book.namelist()}

    def pickled(content):
        return with_header("|O", (1,), content if isinstance(content, bytes) else pickle.dumps(content, 3))

    files = {
        "code-pickle.npy": (pickled(code), "mkdir, which is not part of an array"),
        "array-pickle.npy": (pickled(Calls(np.ndarray, ((10**12,), "O"))), "it holds a _Recorded"),
        "laughs-pickle.npy": (pickled(laughs), "unfolds to far more"),
        "memo-pickle.npy": (pickled(b"\x80\x03Nr\xff\xff\xff\x7f."), "claims more objects"),
        "bytes-pickle.npy": (
            pickled(b"\x80\x05\x96" + (10**12).to_bytes(8, "little")),
            "bytes in a bytearray8",
        ),
        "objects.npy": (pickled(code), "not a plain array"),
        "vast.npy": (vast, "cut short of the shape"),
        "vast.npz": (zipped({"feats.npy": vast}), "cut short of the shape"),
        "bomb.eaf": (BOMB.encode(), "declares XML entities"),
        "bomb.xlsx": (zipped(parts | {"xl/worksheets/sheet1.xml": BOMB}), "cannot be read as a workbook"),
        "vast.xlsx": (zipped(parts | {"xl/filler": bytes(257 << 20)}), "unzips to over"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    torch.save(code, tmp_path / "code.pt")
    torch.save(torch.zeros(1, 1).expand(10**6, 10**6), tmp_path / "vast.pt")
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("v", (10**6, 10**6), "f4", chunks=(64, 64))
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["v"] = h5py.ExternalLink(str(tmp_path / "vast.h5"), "v")
    causes = {name: cause for name, (_, cause) in files.items()}
    causes |= {
        "code.pt": "could run code",
        "vast.pt": "cut short",
        "vast.h5": "claims the shape",
        "link.h5": "is a link",
    }

    printed = subprocess.check_output([sys.executable, "-c", READ_CAPPED, *causes], cwd=tmp_path, text=True)
    for (name, cause), line in zip(causes.items(), printed.splitlines(), strict=True):
        assert name in line
        assert cause in line
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_pickled_arrays_read_as_numpy_reads_them(tmp_path, protocol):
    random = np.random.default_rng(protocol)
    arrays = [
        random.normal(size=(3, 2)).astype(dtype, order=order)
        for dtype in ("<f4", ">f8", "f2")
        for order in "CF"
    ]
    items = np.empty((len(arrays) + 2, 1), object)
    items[:, 0] = [*arrays, ["é", b"x", np.float64(1.5), np.str_("s")], []]
    (tmp_path / "a.npy").write_bytes(with_header("|O", items.shape, pickle.dumps(items, protocol)))
    assert read_lists(tmp_path / "a.npy") == [[own.tolist()] for own in arrays] + [
        [["é", b"x", 1.5, "s"]],
        [[]],
    ]
    assert [own.dtype for (own,) in read_arrays(tmp_path / "a.npy")[:-2]] == [own.dtype for own in arrays]
