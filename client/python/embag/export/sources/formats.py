"""Identifies a file's format by its contents. For an unsupported one, says how to convert it."""

import re
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from embag.export.errors import ExportError
from embag.export.sources.streams import File, codec_of, open_bytes

_HEAD_BYTES = 512
_SIGNATURES = {
    # A header's length, whose high bytes are zero, may start like any other signature.
    rb".{5}\0\0\0\{": "safetensors",
    rb"\x93NUMPY": "npy",
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0\0|\xff\xff\xff\xff...\0": "arrow",
    rb"PK\x03\x04|PK\x05\x06": "zip",
    rb"\xba\x16\x4f\x2f": "fasttext",
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": "pytorch",  # Before version 1.6.
}
_KINDS_BY_SUFFIX = {".safetensors": "safetensors", ".parquet": "parquet", ".npy": "npy"}
_CODEC_NAMES = {"bz2": "bzip2"}

_SAVE = "and save the matrix with numpy.save"
_TO_PARQUET = "and save it as Parquet"
_KERAS = "a Keras model; in Python, pass keras.saving.load_model(PATH) to embag.export.export"
_TENSORFLOW = f"a TensorFlow checkpoint; take tf.train.load_variable(PREFIX, NAME), {_SAVE}"
_UNSUPPORTED_SIGNATURES = {
    rb"\x80[\x02-\x05].{0,16}gensim": "a gensim model; load it, and call save_word2vec_format",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with git lfs pull",
    rb"\x89HDF": f"HDF5, as Keras also writes; take h5py.File(PATH)[NAME][:], {_SAVE}",
    rb"GGUF[\0-\x09]": "GGUF; export the checkpoint that it was made from",
    rb"\x80[\x02-\x05]": "a pickle, which could run code; if you trust it, load it yourself, "
    "and pass the arrays to embag.export.export",
    rb"ORC[\0-\x08\n-\x1f]": f"ORC; read it with pyarrow.orc.read_table, {_TO_PARQUET}",
    rb"Obj\x01": f"Avro; read it with polars.read_avro, {_TO_PARQUET}",
    rb"FEA1\0": f"Feather version 1; read it with pandas.read_feather, {_TO_PARQUET}",
    rb"PARE.{0,3}\0": "encrypted Parquet; save it without encryption",
    rb"SQLite format 3\0": f"a SQLite database; read the table with pandas.read_sql, {_TO_PARQUET}",
    rb".{8}DUCK.\0": "a DuckDB database; run COPY name TO 'name.parquet'",
    rb"PGCOPY\n": "PostgreSQL's binary COPY; copy the table with (FORMAT csv, HEADER)",
    rb"(Ix[FMP]|Iw[FPS]|IHN)\w..\0\0": f"a Faiss index; take its reconstruct_n(), {_SAVE}",
    rb"MATLAB \d\.\d MAT": f"a MATLAB file; take scipy.io.loadmat(PATH)[NAME], {_SAVE}",
    rb"(RD[XA]\d\n)?X\n\0\0\0": "R data; load it in R, and save it with write.csv",
    rb"%%MatrixMarket": f"a Matrix Market file; take scipy.io.mmread(PATH), {_SAVE}",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    rb"\xfd7zXZ\0": "compressed with xz; run unxz",
    rb"7z\xbc\xaf": "a 7z archive; unpack it",
    rb".{257}ustar(\0|  \0)": "a tar archive; unpack it with tar -xf",
}
# For binary formats that have no signature.
_UNSUPPORTED_SUFFIXES = {
    r"\.onnx": f"an ONNX model; take onnx.numpy_helper.to_array of its initializer, {_SAVE}",
    r"\.(pb|index|data-\d+-of-\d+)": _TENSORFLOW,
    r"\.tflite": f"a TensorFlow Lite model; take the interpreter's get_tensor(INDEX), {_SAVE}",
    r"\.tfrecords?": f"TFRecord; parse it with tf.data.TFRecordDataset, {_TO_PARQUET}",
    r"\.msgpack": f"a Flax checkpoint; load it with flax.serialization.msgpack_restore, {_SAVE}",
    r"\.([fib]vecs|[fi]bin)": f"raw fvecs or fbin vectors; read them with numpy.fromfile, {_SAVE}",
    r"\.ann": f"an Annoy index; collect its get_item_vector(i), {_SAVE}",
    r"\.lance": f"Lance; read it with lance.dataset(PATH).to_table(), {_TO_PARQUET}",
}
# By the name of a file in a folder or a zip archive.
_UNSUPPORTED_MEMBERS = {
    r"model\.weights\.h5|keras_metadata\.pb|tf_model\.h5": _KERAS,
    r"saved_model\.pb|.*\.data-\d+-of-\d+": _TENSORFLOW,
    r"xl/workbook\.xml": "an Excel workbook; save the sheet as CSV",
    r"[^/]*/constants\.pkl": "a TorchScript program; save its state_dict() with torch.save",
    r"[^/]*/archive_format": "a torch.export program; save its state_dict with torch.save",
    r"zero_to_fp32\.py": "a DeepSpeed ZeRO checkpoint; run the zero_to_fp32.py in it",
    r"\.hoodie": f"a Hudi table; read it with Spark, {_TO_PARQUET}",
    r"(v\d+|\d+-[-\w]+)\.metadata\.json": f"Iceberg; scan it with pyiceberg, {_TO_PARQUET}",
    r"_versions": _UNSUPPORTED_SUFFIXES[r"\.lance"],
    r"\.zarray|\.zgroup|zarr\.json": f"a Zarr array; take zarr.open(PATH)[:], {_SAVE}",
    r"_CHECKPOINT_METADATA|manifest\.ocdbt": f"an Orbax checkpoint; restore it with Orbax, {_SAVE}",
}


class UnsupportedFormat(ExportError):
    def __init__(self, what: str) -> None:
        super().__init__(f"its format is not supported: it is {what}")


def identify(file: File) -> str:
    """A kind in _SIGNATURES, or "npz", "text" or "empty". word2vec's binary starts as text."""
    if not file.is_file():
        raise ExportError("it is not a regular file" if file.exists() else "it does not exist")
    codec = codec_of(file)
    with open_bytes(file) if codec else file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if not head:
        return "empty"
    kind = _match(_SIGNATURES, head)
    if not kind:
        what = _match(_UNSUPPORTED_SIGNATURES, head)
        if not what and b"\0" in head:
            what = _named(_UNSUPPORTED_SUFFIXES, [file.suffix.lower()])
        if what:
            raise UnsupportedFormat(what)
        return _KINDS_BY_SUFFIX.get(file.suffix.lower(), "text")
    if codec and kind != "npy":
        tool = _CODEC_NAMES.get(codec, codec)
        raise ExportError(f"it is a {kind} file inside {tool}; unpack it with {tool} -d")
    return _identify_zip(file) if kind == "zip" and isinstance(file, Path) else kind


def check_members(names: Collection[str]) -> None:
    """Refuses the folder or archive if one of its files shows a format that is not read."""
    if what := _named(_UNSUPPORTED_MEMBERS, names):
        raise UnsupportedFormat(what)


def _match(signatures: Mapping[bytes, str], head: bytes) -> str | None:
    return next((v for start, v in signatures.items() if re.match(start, head, re.DOTALL)), None)


def _named(patterns: Mapping[str, str], names: Collection[str]) -> str | None:
    return next((v for p, v in patterns.items() for name in names if re.fullmatch(p, name)), None)


def _identify_zip(path: Path) -> str:
    if not zipfile.is_zipfile(path):
        raise ExportError("it is a zip archive that is cut short")
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if any(member.endswith(".npy") for member in members):
        return "npz"
    check_members(members)
    if not any(member.endswith("/data.pkl") for member in members):
        raise UnsupportedFormat("a zip archive, but neither a checkpoint nor .npz; unpack it")
    return "pytorch"
