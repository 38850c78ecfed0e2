"""Arrays, Parquet and single-cell files as people have them."""

import gzip
import struct
import uuid
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scanpy
from pyarrow import parquet
from scipy import io, sparse

from fastlle.errors import InputError
from fastlle.io.input_data import ReadOptions
from fastlle.io.reading import read_batches, read_input
from helpers.shapes import run_python

X = np.random.default_rng(0).random((40, 3)).round(6)
FRAME = pd.DataFrame(X, columns=list("abc"))
COUNTS = np.random.default_rng(1).poisson(2, (40, 6))
BARCODES = [f"CELL{index}-1" for index in range(40)]
FEATURE_IDS = ["G0", "G1", "CD3", "G2", "G3", "TAG"]
FEATURE_TYPES = [
    "Gene Expression" if name.startswith("G") else "Antibody Capture" for name in FEATURE_IDS
]
GENE_INDICES = [0, 1, 3, 4]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_file(name, **options):
    """Read a file as a dense array, and check that streaming gives the same values."""

    def densify(values):
        return values.toarray() if sparse.issparse(values) else values

    data = read_input(Path(name), ReadOptions(**options))
    data.X = densify(data.X)
    batches = [densify(batch.X) for batch in read_batches(Path(name), ReadOptions(**options))]
    np.testing.assert_array_equal(np.vstack(batches), data.X)
    return data


def write_parquet_parts(path):
    Path(path).mkdir()
    (Path(path) / "_SUCCESS").touch()
    for index in range(20):
        FRAME[2 * index :][:2].to_parquet(f"{path}/part-{index}.parquet", index=False)


def write_transposed_matrix_market(path):
    with gzip.open(path, "wb") as stream:
        io.mmwrite(stream, sparse.coo_array(X.T))


def write_external_link(path):
    with h5py.File("target.h5", "w") as file:
        file["rows"] = X
    with h5py.File(path, "w") as file:
        file["other"] = X[:5]
        file["X"] = h5py.ExternalLink("target.h5", "rows")


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Measurements"]]).to_excel(book, sheet_name="s", header=False, index=False)
        FRAME.to_excel(book, sheet_name="s", startrow=2, startcol=1, index=False)
        FRAME[:5].to_excel(book, sheet_name="other")


def write_tensors(path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(40, 1, 3))
    parquet.write_table(pa.table({"image": tensors}), path)


def write_matlab_with_string(path):
    """Append a variable of class string, an opaque object that `savemat` cannot write."""

    def pack_element(data_type, content):
        return struct.pack("<II", data_type, len(content)) + content + bytes(-len(content) % 8)

    io.savemat(path, {"reference": np.ones((6, 1), np.uint32)})
    reference = Path(path).read_bytes()[128:]
    flags = pack_element(6, struct.pack("<II", 17, 0))
    names = b"".join(pack_element(1, name) for name in (b"note", b"MCOS", b"string"))
    io.savemat(path, {"rows": X, "labels": np.arange(40), "title": "hello"})
    with open(path, "ab") as file:
        file.write(pack_element(14, flags + names + reference))


def write_anndata(path):
    anndata.AnnData(np.ones((40, 3)), layers={"counts": X}, obsm={"X_pca": X}).write_h5ad(path)


@pytest.mark.parametrize(
    ("name", "write_file", "options"),
    [
        ("x.xlsx", write_workbook, {"key": "s"}),
        ("x.mtx", lambda path: io.mmwrite(path, X), {}),
        ("matrix.mtx", lambda path: io.mmwrite(path, sparse.coo_array(X)), {}),
        ("x.mtx.gz", write_transposed_matrix_market, {"transpose": True}),
        ("x.mat", write_matlab_with_string, {}),
        ("sparse.mat", lambda path: io.savemat(path, {"X": sparse.csc_array(X), "Y": X}), {}),
        ("x.npy", lambda path: np.save(path, X.T), {"transpose": True}),
        ("x.csv", FRAME.rename(index="s{}".format).T.to_csv, {"transpose": True}),
        ("x.tsv", FRAME.assign(u="text", v=np.nan).to_csv, {"exclude": ["u,v"]}),
        ("x.parquet", pd.DataFrame({"text": "t", "year": 0.5, "vector": list(X)}).to_parquet, {}),
        ("tensors.parquet", write_tensors, {}),
        ("parts", write_parquet_parts, {}),
        ("linked.h5", write_external_link, {}),
        ("layers.h5ad", write_anndata, {"key": "counts"}),
        ("obsm.h5ad", write_anndata, {"key": "obsm/X_pca"}),
    ],
)
def test_each_format_gives_the_same_values(name, write_file, options):
    write_file(name)
    np.testing.assert_array_equal(read_file(name, **options).X, X)


def test_a_broken_link_is_not_replaced_by_another_array():
    write_external_link("x.h5")
    Path("target.h5").unlink()
    with pytest.raises(InputError, match="'X' is a link"):
        read_file("x.h5")


@pytest.mark.parametrize(
    "header", ["", "2 2 1\n", "%%MatrixMarket matrix coordinate real general\n2 2\n"]
)
def test_a_bad_matrix_market_header_is_an_input_error(header):
    Path("x.mtx").write_text(header + "1 1 0.5\n" * 50)
    with pytest.raises(InputError, match="not a valid Matrix Market file"):
        read_file("x.mtx")


@pytest.mark.parametrize(
    "index",
    [pd.Index(np.arange(40) ** 2, name="patient"), pd.RangeIndex(500, 100, -10, name="patient")],
)
def test_a_named_pandas_index_is_an_id(index):
    FRAME.set_axis(index).to_parquet("x.parquet")
    data = read_file("x.parquet")
    assert (data.feature_names, data.id_name) == (["a", "b", "c"], "patient")
    assert data.passthrough["patient"].to_pylist() == list(index)


def test_partition_values_stay_text():
    sites = ["007"] * 20 + ["10 a"] * 10 + [None] * 10
    FRAME.assign(site=sites).to_parquet("parts", partition_cols=["site"])
    data = read_file("parts")
    np.testing.assert_array_equal(data.X, X)
    assert data.passthrough["site"].to_pylist() == sites


@pytest.mark.parametrize("output", ["y.csv", "y.parquet", "y.npz", "y.h5ad"])
def test_uuids_reach_the_output(command, output):
    ids = [uuid.UUID(int=2**127 + index) for index in range(40)]
    column = pa.array([value.bytes for value in ids], pa.uuid())
    parquet.write_table(pa.table(FRAME).append_column("id", column), "x.parquet")
    command(f"embed x.parquet -o {output} --id-column id")
    readers = {
        "y.csv": pd.read_csv,
        "y.parquet": lambda path: parquet.read_table(path).to_pydict(),
        "y.npz": np.load,
        "y.h5ad": lambda path: anndata.read_h5ad(path).obs,
    }
    assert list(map(str, readers[output](output)["id"])) == list(map(str, ids))


def write_cell_ranger_directory(directory, version, prefix=""):
    Path(directory).mkdir(parents=True)
    open_file = gzip.open if version == 3 else open
    suffix = ".gz" if version == 3 else ""
    with open_file(f"{directory}/{prefix}matrix.mtx{suffix}", "wb") as file:
        io.mmwrite(file, sparse.coo_array(COUNTS.T))
    with open_file(f"{directory}/{prefix}barcodes.tsv{suffix}", "wt") as file:
        file.writelines(f"{barcode}\n" for barcode in BARCODES)
    stem = "features" if version == 3 else "genes"
    with open_file(f"{directory}/{prefix}{stem}.tsv{suffix}", "wt") as file:
        for name, feature_type in zip(FEATURE_IDS, FEATURE_TYPES, strict=True):
            print(*(name, name.lower(), feature_type)[:version], sep="\t", file=file)


@pytest.mark.parametrize("version", [2, 3])
def test_cell_ranger_directories_read_as_in_scanpy(version):
    write_cell_ranger_directory("counts/hg19", version, prefix="GSM1_")
    expected = scanpy.io.read_10x_mtx("counts/hg19", var_names="gene_ids", prefix="GSM1_")
    (matrix_path,) = Path("counts").rglob("*matrix*")
    for data in read_file("counts"), read_file(matrix_path), read_file(matrix_path, transpose=True):
        np.testing.assert_array_equal(data.X, expected.X.toarray())
        assert data.feature_names == list(expected.var_names)
        assert data.passthrough["barcode"].to_pylist() == BARCODES


def test_a_cell_ranger_matrix_without_its_tables_needs_a_flag():
    io.mmwrite("matrix.mtx", sparse.coo_array(COUNTS.T))
    with pytest.raises(InputError, match="--transpose.*--no-transpose"):
        read_file("matrix.mtx")
    np.testing.assert_array_equal(read_file("matrix.mtx", transpose=True).X, COUNTS)
    np.testing.assert_array_equal(read_file("matrix.mtx", transpose=False).X, COUNTS.T)


def test_cell_ranger_antibodies_are_read_only_if_named():
    counts = sparse.csr_array(COUNTS)
    with h5py.File("counts.h5", "w") as file:
        for name in "data", "indices", "indptr":
            file[f"matrix/{name}"] = getattr(counts, name)
        file["matrix/shape"] = COUNTS.T.shape
        file["matrix/barcodes"] = np.array(BARCODES, "S")
        file["matrix/features/id"] = np.array(FEATURE_IDS, "S")
        file["matrix/features/feature_type"] = np.array(FEATURE_TYPES, "S")
    np.testing.assert_array_equal(read_file("counts.h5").X, COUNTS[:, GENE_INDICES])
    np.testing.assert_array_equal(
        read_file("counts.h5", exclude=["CD3"]).X, COUNTS[:, GENE_INDICES]
    )
    np.testing.assert_array_equal(read_file("counts.h5", columns=["TAG,CD3"]).X, COUNTS[:, [5, 2]])


@pytest.mark.parametrize("name", ["x.csv", "x.h5ad"])
@pytest.mark.parametrize("columns", [None, ["c,b,a"], ["b", "a", "c"]])
def test_features_are_matched_to_a_model_by_name(name, columns):
    shuffled = FRAME[["b", "c", "a"]].assign(extra=0.5).rename(index=str)
    (shuffled.to_csv if name == "x.csv" else anndata.AnnData(shuffled).write_h5ad)(name)
    data = read_file(name, model_features=["a", "b", "c"], columns=columns)
    np.testing.assert_array_equal(data.X, X)


def test_transposed_features_keep_their_names_when_samples_are_selected():
    FRAME.rename(index="s{}".format).T[::-1].to_csv("x.csv")
    data = read_file("x.csv", transpose=True, columns=["s3,s1"], model_features=["a", "b", "c"])
    np.testing.assert_array_equal(data.X, X[[3, 1]])


def test_renamed_columns_match_by_position_unless_a_name_is_misplaced():
    FRAME.set_axis(["a", "u", "v"], axis=1).to_csv("x.csv")
    data = read_file("x.csv", model_features=["a", "b", "c"], columns=["a,u,v"])
    np.testing.assert_array_equal(data.X, X)
    with pytest.raises(InputError, match="no column 'b'"):
        read_file("x.csv", model_features=["a", "b", "c"], columns=["u,a,v"])


def test_repeated_feature_names_match_only_in_the_same_order():
    genes = FRAME.rename(index="s{}".format).T.set_axis(["a", "a", "b"])
    genes.to_csv("x.csv")
    genes[::-1].to_csv("reversed.csv")
    genes[1:].to_csv("short.csv")
    options = {
        "transpose": True,
        "model_features": read_file("x.csv", transpose=True).feature_names,
    }
    np.testing.assert_array_equal(read_file("x.csv", **options).X, X)
    for name in "reversed.csv", "short.csv":
        with pytest.raises(InputError, match="are named 'a'"):
            read_file(name, **options)


@pytest.mark.parametrize("name", ["x.parquet", "x.h5ad"])
def test_batches_are_read_in_bounded_memory(name, tmp_path, rng):
    values = rng.random((500_000, 80))
    if name == "x.parquet":
        table = pa.table(list(values.T), list(map("x{}".format, range(80))))
        parquet.write_table(table, name, use_dictionary=False)
    else:
        wide = values.reshape(-1, 4000)
        anndata.AnnData(wide, layers={"copy": wide}).write_h5ad(name)
    code = """
import sys, pathlib, anndata, fastlle.io.parquet, fastlle.io.arrays
from fastlle.runtime.memory import get_peak_memory
from fastlle.io.reading import ReadOptions, read_batches
before = get_peak_memory()
print(sum(batch.X.size for batch in read_batches(pathlib.Path(sys.argv[1]), ReadOptions())))
print(get_peak_memory() - before)
"""
    value_count, growth = map(int, run_python(code, tmp_path / name).stdout.split())
    assert value_count == values.size
    assert growth < 0.9 * values.nbytes
