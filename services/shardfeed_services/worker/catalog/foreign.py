"""Names the files that no format reads, and says how to get their data in."""

from __future__ import annotations

import re
from typing import NamedTuple

from shardfeed.errors import DataError
from shardfeed_services.worker.formats import all_formats
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.storage.probe import Probe

LFS_POINTER = b"version https://git-lfs"

_UNPACK = "unpack it, and register what it holds"
_TO_ARRAYS = "save its arrays as .npy files"
_TO_PARQUET = "write it as Parquet"
_TO_TAR = "pack such files into a tar, whose members are served as bytes, or name them in a table with files="
_COCO = (
    rb'(?=.*"(licenses|file_name|category_id|supercategory|image_id|contributor)")'
    rb'\s*\{\s*"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]'
)


class _Kind(NamedTuple):
    start: bytes
    name: str
    way_in: str
    suffixes: tuple[str, ...] = ()
    """If there are any, the file must have one: its first bytes alone could be those of something else."""


_KINDS = (
    _Kind(rb"MATLAB \d\.\d MAT-file", "a MATLAB file", f"load it with SciPy or h5py, and {_TO_ARRAYS}"),
    _Kind(rb"\x89HDF\r\n\x1a\n", "an HDF5 file", f"open it with h5py, and {_TO_ARRAYS}"),
    _Kind(rb"CDF[\x01\x02\x05]", "a NetCDF file", f"open it with xarray, and {_TO_ARRAYS}", (".nc", ".cdf")),
    _Kind(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", "a HEIC image", "convert it to JPEG or PNG with pillow-heif"),
    _Kind(rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL image", "convert it to JPEG or PNG with djxl", (".jxl",)),
    _Kind(rb".{128}DICM", "a DICOM image", f"read it with pydicom, and {_TO_ARRAYS}"),
    _Kind(rb"", "a NIfTI volume", f"read it with nibabel, and {_TO_ARRAYS}", (".nii", ".nii.gz")),
    _Kind(rb"....ftyp(isom|mp4|M4|qt)|RIFF....(WAVE|AVI )|fLaC|OggS\0|ID3[\x02-\x04]\0", "audio or video", _TO_TAR),
    _Kind(rb"\x1aE\xdf\xa3", "a video", _TO_TAR, (".mkv", ".webm")),
    _Kind(rb"%PDF-\d", "a PDF", _TO_TAR),
    _Kind(rb"SQLite format 3\0", "an SQLite database", f"read a table with pandas, and {_TO_PARQUET}"),
    _Kind(rb"Obj\x01.{1,4}avro\.", "an Avro file", f"read it with fastavro, and {_TO_PARQUET}"),
    _Kind(rb"ORC", "an ORC file", f"read it with pyarrow.orc, and {_TO_PARQUET}", (".orc",)),
    _Kind(rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet", "save it as CSV", (".xlsx", ".xls", ".ods")),
    _Kind(rb"PK\x03\x04.{26}[^\0]{0,200}/data\.pkl", "a file from torch.save", f"load it with torch, and {_TO_ARRAYS}"),
    _Kind(rb"\x80[\x02-\x05]", "a pickle", f"load it yourself, and {_TO_ARRAYS}", (".pkl", ".pickle", ".pt", ".pth")),
    _Kind(rb".{8}\{", "a safetensors file", f"load it with safetensors, and {_TO_ARRAYS}", (".safetensors",)),
    _Kind(rb"\x0a\x23\xd7\xce", "MXNet's RecordIO", "write its records to a tar", (".rec",)),
    _Kind(rb"", "an FFCV file", "register the data that it was written from", (".beton", ".ffcv")),
    _Kind(rb"PK\x03\x04(?!.{0,508}\.npy)", "a zip archive", _UNPACK),
    _Kind(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "a 7z or RAR archive", _UNPACK),
    _Kind(rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK),
    _Kind(rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
    _Kind(rb"\x04\x22\x4d\x18", "compressed with LZ4", _UNPACK, (".lz4",)),
    _Kind(rb"\x28\xb5\x2f\xfd", "a tar compressed with zstd", _UNPACK, (".tar.zst", ".tzst", ".tar")),
    _Kind(
        _COCO,
        "a COCO annotation file",
        "write a metadata.jsonl beside the images, with a line for each image that has its file_name and its "
        "annotations, and register that folder",
        (".json",),
    ),
)
_OURS = (".npz", ".mds.bz2")
_ANY_START = re.compile(b"|".join(kind.start for kind in _KINDS if not kind.suffixes), re.DOTALL)
_ANY_SUFFIX = tuple(suffix for kind in _KINDS for suffix in kind.suffixes)


def foreign_kind(probe: Probe) -> str | None:
    """What a file is and the way in, as the rest of a sentence, if it is of a well-known kind that is not read."""
    name = probe.path.name.lower()
    if probe.size and (name.endswith(_ANY_SUFFIX) or _ANY_START.match(probe.head)) and not name.endswith(_OURS):
        for kind in _KINDS:
            if name.endswith(kind.suffixes or "") and re.match(kind.start, probe.head, re.DOTALL):
                return f"is {kind.name}, which Shardfeed does not read; {kind.way_in}"
    return None


def refusal(probe: Probe) -> DataError:
    """Why a path is no source."""
    formats = ", ".join(sorted(all_formats()))
    if probe.is_dir and any(probe.child(name).exists for name in (".zarray", ".zgroup", "zarr.json")):
        why = f"is a Zarr store, which Shardfeed does not read; open it with zarr, and {_TO_ARRAYS}"
    elif probe.is_dir:
        why = f"holds nothing in a known format ({formats})" if probe.names else "is an empty folder"
    elif not probe.exists:
        why = "is a link to nothing"
    elif not probe.is_file:
        why = "is not a regular file (a FIFO, socket or device), so it cannot be read at an offset; save it to a file"
    elif not probe.size:
        why = "is empty (0 bytes); copy or write it again"
    elif probe.head.startswith(LFS_POINTER):
        why = "is a Git LFS pointer, not the data; run `git lfs pull`"
    elif is_image(probe.head):
        why = "is one image; register the folder that holds the images"
    else:
        why = foreign_kind(probe) or (
            f"is in no known format: it starts with {probe.head[:16]!r}. Give format= (one of {formats}), "
            "or dtype= and length= if it is bare tokens"
        )
    return DataError(f"{probe.path} {why}")
