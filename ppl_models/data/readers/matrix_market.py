"""Matrix Market files, alone or in the folder that 10x Genomics' Cell Ranger writes."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.interactions import Interactions
from ppl_models.data.readers.files import read_bytes, read_text, split_lines, suffix
from ppl_models.data.readers.side_tables import SideTables

_MAX_LABELS = 100_000_000


def read_matrix_market(path: Path, row: Any, transpose: bool | None, sides: SideTables) -> Interactions:
    if path.is_dir():
        matrix, barcodes, features = _read_10x(path, sides.form.encoding)
        labels = [features.index, barcodes]
        transpose = transpose is None or transpose
        if transpose and sides.item_features is None:
            sides = replace(sides, item_features=features)
    else:
        matrix = _read_matrix(path)
        labels = [np.arange(size).astype(str) for size in matrix.shape]
        if transpose is None and _find(path.parent, "barcodes"):
            report(
                f"{path} lies beside a list of barcodes, so its rows are features and have lost their labels. "
                "Read the folder instead, or pass `transpose=True`."
            )
    if transpose:
        matrix, labels = matrix.T, labels[::-1]
    ids, row_table = sides.join_numbered("covariates", labels[0], row or None)
    items, item_table = sides.join_numbered("item_features", labels[1])
    return Interactions(matrix, ids.tolist(), items.tolist(), row_table, item_features=item_table, **sides.others)


def _read_matrix(path: PathLike) -> Any:
    from scipy import io as scipy_io

    raw = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    try:
        rows, columns, entries, layout, *_ = scipy_io.mminfo(io.BytesIO(raw))
        if max(rows, columns) > _MAX_LABELS or entries > len(raw) * (2 if layout == "array" else 1):
            raise ValueError(f"it declares {rows:,} x {columns:,} with {entries:,} entries, which is too many")
        return scipy_io.mmread(io.BytesIO(raw), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise DataError(f"{path} is not valid Matrix Market ({error}). Write it again.") from error


def _read_10x(folder: Path, encoding: str | None) -> tuple[Any, pd.Series, pd.DataFrame]:
    """The matrix of features by cells, the cells' barcodes, and a table of the features by their names."""
    matrices = [file for file in sorted(folder.iterdir()) if suffix(file) == ".mtx" and not file.name.startswith(".")]
    lists = _find(folder, "barcodes"), _find(folder, "features") or _find(folder, "genes")
    if not len(matrices) == len(lists[0]) == len(lists[1]) == 1:
        raise DataError(
            f"{folder} is a folder, and not one with one each of matrix.mtx, barcodes.tsv and features.tsv. "
            "Name the file to read."
        )
    matrix = _read_matrix(matrices[0])
    barcodes, features = (
        pd.DataFrame(cells for _, cells in split_lines(read_text(file, encoding), "\t")) for (file,) in lists
    )
    if matrix.shape != (len(features), len(barcodes)):
        raise DataError(
            f"{matrices[0]} has shape {matrix.shape}, for {len(features):,} features and {len(barcodes):,} barcodes. "
            "Use the three files of one run."
        )
    names = features[min(1, features.shape[1] - 1)]
    names = names.where(~names.duplicated(keep=False), names + " (" + features[0] + ")")
    table = features.rename(columns={0: "id", 2: "type"}).filter(["id", "type"])
    if "type" in table and len(types := table["type"].unique()) > 1:
        report(
            f"{folder} mixes features of the types {preview(types)}. To keep one, call "
            f"`data.select(items=data.item_features['type'] == {types[0]!r})`."
        )
    return matrix, barcodes[0], table.set_axis(pd.Index(names).rename(None))


def _find(folder: Path, name: str) -> list[Path]:
    return [file for file in sorted(folder.glob(f"*{name}.tsv*")) if not file.name.startswith(".")]
