"""Text tables and workbooks as people save them."""

import csv
import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fastlle.errors import InputError
from fastlle.io.input_data import ReadOptions
from fastlle.io.reading import read_batches, read_input

VALUES = np.random.default_rng(0).uniform(-5, 5, (30, 3)).round(4)
ROWS = [",".join(map(str, row)) for row in VALUES]
BODY = "\n".join(ROWS) + "\n"
SPACED_BODY = BODY.replace(",", " ")
CLEAN = "a,b,c\n" + BODY


def format_rows(labels, delimiter=","):
    lines = (f"{label},{row}\n" for label, row in zip(labels, ROWS, strict=True))
    return "".join(lines).replace(",", delimiter)


def format_row(values):
    return ",".join(map(str, np.round(values, 4))) + "\n"


@pytest.fixture
def read_text(tmp_path):
    """Read text as a file, and check that streaming gives the same values."""

    def read(text, name="TABLE.CSV", **options):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        data = read_input(path, ReadOptions(**options))
        batches = [batch.X for batch in read_batches(path, ReadOptions(**options))]
        np.testing.assert_array_equal(np.vstack(batches), data.X)
        return data

    return read


EQUIVALENT_TABLES = {
    "clean": CLEAN,
    "no header": BODY,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": SPACED_BODY,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padded cells": CLEAN.replace(",", " , "),
    "title": "Survey, spring\n\n" + CLEAN,
    "title of two words": "Point cloud\n" + SPACED_BODY,
    "padded title": "Survey 2020,,\n,,\n" + CLEAN,
    "delimiter line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace(ROWS[4], ROWS[4] + "\n\n,,\n  ") + ",,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "wrapped header": '"a\n(cm)",b,c\n' + BODY,
    "numpy header": "# a b c\n" + SPACED_BODY,
    "numpy header of two lines": "# run 4 data\n# a b c\n" + SPACED_BODY,
    "comment of two words": "# my data\n" + SPACED_BODY,
    "comment above the header": "# made,by,hand\n" + CLEAN,
    "comments among the rows": CLEAN.replace(ROWS[9], f'# 1,2,3\n#x\n% a,"b\n{ROWS[9]}') + "# end",
    "gromacs": '# gmx\n@    title "Angles"\n@TYPE xy\n@ view 0.1 0.2\n' + SPACED_BODY + "&\n",
    "row count": "30\n" + SPACED_BODY,
    "shape line": "30 3\n" + SPACED_BODY,
    "notes above the header": "Instrument:,ABC,\nDate:,2020-01-01,\n\n" + CLEAN,
    "empty line below the header": "a,b,c\n\n" + BODY,
    "aligned": "".join("{:10.4f}{:10.4f}{:10.4f}  \r\n".format(*row) for row in VALUES),
    "doubled tabs": BODY.replace(",", "\t").replace("\t", "\t\t", 3),
    "printed frame": pd.DataFrame(VALUES, columns=list("abc")).to_string(),
    **{
        f"ids in {name}": f"{name},a,b,c\n" + format_rows(np.arange(30) ** 2 % 47)
        for name in ("SampleID", "sampleId", "patient_id", "ID-cell")
    },
    "pandas index": ",a,b,c\n" + format_rows(range(30)),
    "pandas defaults": pd.DataFrame(VALUES).to_csv(),
    "pandas numbered columns": pd.DataFrame(VALUES).to_csv(index=False),
    "pandas index and numeric names": pd.DataFrame(VALUES, columns=[900, 70, 400]).to_csv(),
    "R row names": "a,b,c\n" + format_rows(range(1, 31)),
    "named counter": "sample,a,b,c\n" + format_rows(range(101, 131)),
    "counter without a header": format_rows(range(1, 31)),
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_equivalent_tables_give_the_same_values(read_text, name):
    np.testing.assert_array_equal(read_text(EQUIVALENT_TABLES[name]).X, VALUES)


@pytest.mark.parametrize("name", ["COLVAR", "cloud.xyz", "table.CSV.GZ"])
def test_a_text_table_may_have_any_name(read_text, name):
    content = gzip.compress(CLEAN.encode()) if name.endswith("GZ") else CLEAN
    np.testing.assert_array_equal(read_text(content, name, columns=["C", "a"]).X, VALUES[:, [2, 0]])


BAD_TABLES = {
    "'b' has 'oops' in data row 7 (line 8)": CLEAN.replace(ROWS[6], "1,oops,2"),
    "'b' has a missing value in data row 7 (line 10)": CLEAN.replace(ROWS[6], "\n# x\n1,,2"),
    "Line 8 has 2 values, but the table has 3 columns": CLEAN.replace(ROWS[6], "1,2"),
    "Line 2 has 2 values": CLEAN.replace(ROWS[0], "1,2"),
    "Line 7 has 1 values": "a   b\n" + "1.5  2.5\n" * 5 + "3.5\n" + "1.5  2.5\n" * 9,
    "'oops' in data row 1": BODY.replace(ROWS[0], "1.5,oops,2.5"),
    "'x' in data row 1": BODY.replace(ROWS[0], "1.5,x,y"),
    "'#REF!' in data row 1": BODY.replace(ROWS[0], "#REF!,#REF!,#REF!"),
    "'#DIV/0!' in data row 7": CLEAN.replace(ROWS[6], "#DIV/0!,1,2"),
    "'-' in data row 1": "a,b,c\n-,-,-\n" + BODY,
    "--keep name": "name,a,b,c\n" + format_rows("x" * 30),
    "--keep u,v": "u,a,v,b\n" + "x,1.5,y,\nx,2.5,y,3\n" * 5,
    "',' could mark decimals or thousands": "a;b\n" + "1,234;2\n5,678;3\n" * 9,
    "'.' could mark decimals or thousands": "a;b\n" + "-1.771;2\n878;3.408\n" * 9,
    "an id or a feature": "cellid,a\n" + "".join(f"{n * n},{n % 7}\n" for n in range(60)),
    "--keep NO": "NO,a\n" + "".join(f"{n * n},{n % 7}\n" for n in range(60)),
    "Line 1 (0, 1, ...) could be column names": "0,1\n" + "0.25,0.97\n0.48,0.88\n" * 9,
    "'a' has a missing value in data row 1": "a,b,c\n\nNA,NA,NA\n" + BODY,
    "missing value in data row 2": 'a\n1.5\n""\n2.5\n7.5\n',
    "missing value in data row 1": "NA,,0.5\n" + BODY,
    "2 columns are named 'a'": "a,a,c\n" + BODY,
    "Line 1 declares 31 rows, but 30 follow": "31 3\n" + SPACED_BODY,
    "Line 7 could be a comment": ",a,b,c\n"
    + format_rows("aaaaa#aaaaaaaaaaaaaaaaaaaaaaaa").replace("#", "# b"),
    "It has no rows": "a,b,c\n",
    "no rows of data": "",
    "not UTF-8 text": CLEAN.encode("utf-16"),
    "--encoding": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("message", BAD_TABLES)
def test_errors_name_their_cause(read_text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_text(BAD_TABLES[message])


@pytest.mark.parametrize(
    "header",
    ["2001,2002,2003", "4000,3998,3996", "7157,672,1956", "400.5,500.5,300.5", "4,-1,2"],
)
def test_a_numeric_first_row_unlike_the_others_needs_a_flag(read_text, header):
    text = f"{header}\n{BODY}"
    with pytest.raises(InputError, match="Line 1 .* --header or --no-header"):
        read_text(text)
    assert read_text(text, header=True).feature_names == header.split(",")
    assert len(read_text(text, header=False).X) == 31


def test_evenly_spaced_names_in_the_range_of_counts_need_a_flag(read_text, rng):
    counts = pd.DataFrame([[1, 2, 3], *rng.integers(0, 99, (50, 3))], columns=[10, 20, 30])
    with pytest.raises(InputError, match="--header or --no-header"):
        read_text(counts.to_csv(index=False))


def test_wavelengths_in_the_range_of_the_data_need_a_flag(read_text, rng):
    spectra = pd.DataFrame(rng.random((40, 6)), columns=[0.91, 0.85, 0.7, 0.66, 0.5, 0.44])
    with pytest.raises(InputError, match="--header or --no-header"):
        read_text(spectra.to_csv(index=False))


def test_numeric_sample_ids_among_transposed_counts_need_a_flag(read_text, rng):
    counts = pd.DataFrame(rng.integers(0, 10**4, (20, 9)), columns=rng.permutation(9) * 1001)
    text = counts.rename(index="g{}".format).rename_axis("gene").to_csv()
    with pytest.raises(InputError, match="--header or --no-header"):
        read_text(text, transpose=True)
    data = read_text(text, transpose=True, id_column="gene")
    np.testing.assert_array_equal(data.X, counts.T)
    assert data.passthrough["sample"].to_pylist() == list(map(str, counts.columns))


@pytest.mark.parametrize("row_index", [3, 280])
def test_wide_table_has_missing_values_in_and_below_its_head(
    read_text, rng, monkeypatch, row_index
):
    monkeypatch.setattr("fastlle.io.text._MAX_COLUMNS_FOR_ALL_SPELLINGS", 2)
    expected = rng.random((300, 3)).round(4)
    expected[row_index, 1] = np.nan
    text = pd.DataFrame(expected, columns=list("abc")).to_csv(index=False, na_rep="NA")
    np.testing.assert_array_equal(read_text(text, allow_missing=True).X, expected)


def test_a_models_numeric_feature_names_are_a_header(read_text):
    data = read_text("2,0,1\n" + BODY, model_features=["0", "1", "2"])
    np.testing.assert_array_equal(data.X, VALUES[:, [1, 2, 0]])


SUMS = VALUES.sum(axis=0)
MEANS = VALUES.mean(axis=0)


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        (CLEAN + format_row(SUMS), 32),
        (CLEAN + format_row(SUMS) + format_row(MEANS), 32),
        (CLEAN + format_row(VALUES.max(axis=0)) + format_row(SUMS), 33),
        (CLEAN + format_row(MEANS), 32),
        (CLEAN + format_row([*SUMS[:2], np.nan]), 32),
        (CLEAN + format_row([*SUMS[:2], 100]), 32),
        (CLEAN + "1,,2\n" + format_row(SUMS + [1, 0, 2]), 33),
        ("a,b,c\n" + format_row(SUMS) + BODY, 2),
    ],
    ids=["totals", "mean below", "maximum above", "means", "blank", "rate", "missing", "first"],
)
def test_a_summary_row_is_refused(read_text, text, line_number):
    with pytest.raises(InputError, match=rf"of the other rows .*\(line {line_number}\)"):
        read_text(text, allow_missing=True)


@pytest.mark.parametrize("group_size", [3, 10])
@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("has_grand_total", [False, True])
def test_a_subtotal_is_refused(read_text, rng, group_size, is_above, has_grand_total):
    groups = rng.uniform(1, 9, (6, group_size, 3))
    rows = np.insert(groups, 0 if is_above else group_size, groups.sum(axis=1), axis=1)
    grand_total = format_row(groups.sum(axis=(0, 1))) if has_grand_total else ""
    with pytest.raises(InputError, match="totals of the other rows") as error:
        read_text("a,b,c\n" + "".join(map(format_row, np.vstack(rows))) + grand_total)
    row_number = int(re.search(r"data row (\d+)", str(error.value))[1])
    assert row_number % (group_size + 1) == is_above


def test_a_totals_column_is_refused_when_transposing(read_text):
    table = pd.DataFrame(np.c_[VALUES.T, SUMS], list("abc"), [*map("s{}".format, range(30)), "all"])
    with pytest.raises(InputError, match="--exclude all"):
        read_text(table.to_csv(), transpose=True)


def test_discrete_samples_are_not_summary_rows(read_text, rng):
    design = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 3)
    for _ in range(20):
        X = rng.permutation(design)
        np.testing.assert_array_equal(read_text("a,b,c\n" + "".join(map(format_row, X))).X, X)


def test_small_counts_are_not_subtotals(read_text, rng):
    for X in rng.poisson(0.5, (60, 100, 2)):
        np.testing.assert_array_equal(read_text("a,b\n" + "".join(map(format_row, X))).X, X)


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize(
    "words",
    [
        {3: '"well', 20: 'done"'},
        {3: '"', 4: '"'},
        {29: '"end'},
        {0: "!", 1: "#", 2: "#1", 12: "@user", 29: "%"},
    ],
)
def test_quotes_and_markers_in_words_are_kept(read_text, words, delimiter):
    words = [words.get(index, f"w{index}") for index in range(30)]
    data = read_text(f"30{delimiter}3\n" + format_rows(words, delimiter), id_column="1")
    np.testing.assert_array_equal(data.X, VALUES)
    assert data.passthrough["1"].to_pylist() == words


@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_quoted_cell_may_span_lines(read_text, position):
    notes = ["first, 1\nsecond, 2\n\n# third", 'a "b"', "plain"] * 10
    table = pd.DataFrame(VALUES, columns=list("abc"))
    table.insert(position, "note", notes)
    data = read_text(table.to_csv(index=False), keep=["note"])
    np.testing.assert_array_equal(data.X, VALUES)
    assert data.passthrough["note"].to_pylist() == notes


@pytest.mark.parametrize("delimiter", ["\t", ";", " , "])
def test_blanks_inside_ids_are_not_delimiters(read_text, delimiter):
    ids = [f"Plot {index} {index}" for index in range(30)]
    data = read_text(("name,a,b,c\n" + format_rows(ids)).replace(",", delimiter), id_column="name")
    np.testing.assert_array_equal(data.X, VALUES)
    assert [name.strip() for name in data.passthrough[data.id_name].to_pylist()] == ids


def test_comment_headers_name_the_columns(read_text):
    block = "#! FIELDS d1 phi psi\n#! SET min_phi -pi\n" + SPACED_BODY
    data = read_text(block + block, "COLVAR", exclude=["d1"])
    assert data.feature_names == ["phi", "psi"]
    np.testing.assert_array_equal(data.X, np.tile(VALUES[:, 1:], (2, 1)))
    assert read_text("# " + CLEAN).feature_names == ["a", "b", "c"]
    assert list(read_text("# " + CLEAN, keep=["# a"]).passthrough) == ["# a"]


def test_geo_series_matrix(read_text):
    metadata = '!Series_title\t"Study"\n\n' + '!Sample_taxid\t"9606"\t"9606"\t"9606"\n' * 50
    header = '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"\n'
    rows = format_rows(map('"{}_at"'.format, range(30)), "\t")
    data = read_text(metadata + header + rows + "!series_matrix_table_end\n", transpose=True)
    np.testing.assert_array_equal(data.X, VALUES.T)
    assert data.passthrough["sample"].to_pylist() == ["GSM1", "GSM2", "GSM3"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_encoding_applies_to_every_line(read_text, encoding):
    ids = ["x"] * 29 + ["é"]
    content = ("name,a,b,c\n" + format_rows(ids)).encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_text(content, id_column="name")
    data = read_text(content, id_column="name", encoding=encoding)
    assert data.passthrough["name"].to_pylist() == ids


def test_a_row_of_delimiters_is_skipped_with_a_note(read_text, caplog):
    assert len(read_text(CLEAN.replace(ROWS[5], ",,")).X) == 29
    assert "the first on line 7" in caplog.text


def test_streaming_resumes_after_a_late_irregular_line(read_text, rng, monkeypatch):
    monkeypatch.setattr("fastlle.io.text._MIN_BLOCK_BYTES", 1)
    monkeypatch.setattr("fastlle.io.text._VALUES_PER_TEXT_BATCH", 500)
    X = rng.random((2000, 3)).round(4)
    lines = [f"w{index}," + format_row(row) for index, row in enumerate(X)]
    lines[1400] = '"w1400"' + lines[1400].removeprefix("w1400")
    assert read_text("".join(lines), id_column="1").passthrough["1"][1400].as_py() == "w1400"
    lines[0] = '"w,0"' + lines[0].removeprefix("w0")
    for index, prefix in (1500, '"'), (1600, '# comment\n"'):
        lines[index] = prefix + lines[index]
        np.testing.assert_array_equal(read_text("".join(lines), id_column="1").X, X)


def generate_table(rng):
    """Return a table's text, its values, and its ids (or None)."""
    X = rng.uniform(-9, 9, (rng.integers(12, 60), rng.integers(2, 7))).round(2)
    delimiter = rng.choice(list(",;\t| "))
    is_quoted = rng.random() < 0.5
    odd_ids = ['"', '"a', 'b"', '5"', "#", "#7", "@x", "!"]
    odd_ids += [f"a{delimiter}b", "a\nb", 'a ""b'] if is_quoted else []
    ids = [str(rng.choice(odd_ids)) if rng.random() < 0.15 else f"s{i}" for i in range(len(X))]
    names = [
        list("abcdef"),
        np.arange(4000, 3988, -2),
        rng.permutation(9000)[:6] + 1000,
        np.arange(6),
        None,
    ][rng.integers(5)]
    rows = [] if names is None else [["name", *map(str, names[: X.shape[1]])]]
    rows += [[name, *map(str, row)] for name, row in zip(ids, X, strict=True)]
    has_ids = rng.random() < 0.7
    lines = []
    for row in rows:
        if rng.random() < 0.1:
            comments = ["# note", '# "open', "#! SET a b", "@ x y z", "!end", f"# a{delimiter}b"]
            lines.append(f"{rng.choice(comments)}\n")
        row = row if has_ids else row[1:]
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerow(row)
        lines.append(buffer.getvalue() if is_quoted else delimiter.join(row) + "\n")
    id_column = ("1" if names is None else "name") if has_ids else None
    return "".join(lines), X, id_column, ids


def test_samples_out_equal_samples_in_or_a_line_is_named(read_text, rng):
    n_read = 0
    for _ in range(300):
        text, X, id_column, ids = generate_table(rng)
        try:
            data = read_text(text, id_column=id_column)
        except InputError as error:
            assert re.search(r"[Ll]ine \d+", str(error)), text
            continue
        assert np.array_equal(data.X, X), text
        assert id_column is None or data.passthrough[id_column].to_pylist() == ids, text
        n_read += 1
    assert n_read > 220  # only a numeric header without a named id is ambiguous


@pytest.mark.parametrize("code", ["#REF!", "#DIV/0!", "#NAME?"])
def test_a_workbooks_error_cells_are_named(tmp_path, code):
    workbook = openpyxl.Workbook()
    for row in [], list("abc"), *VALUES[:4].tolist(), [code] * 3, *VALUES[4:].tolist():
        workbook.active.append(row)
    workbook.save(tmp_path / "x.xlsx")
    with pytest.raises(InputError, match=re.escape(f"'{code}' in data row 5 (line 7)")):
        read_input(tmp_path / "x.xlsx", ReadOptions(allow_missing=True))


def test_open_document_spreadsheet(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = (f"<table:table-row>{(cell * 3).format(*row)}</table:table-row>" for row in VALUES)
    with zipfile.ZipFile(tmp_path / "x.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<table:table table:name="s">{"".join(rows)}</table:table>'
        )
    np.testing.assert_array_equal(read_input(tmp_path / "x.ods", ReadOptions()).X, VALUES)
