"""From what a user holds to the cells of a sparse matrix, and the checks on those cells."""

import os
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import DataError, preview, show


def refuse_cells(cells: sparse.coo_array, bad: np.ndarray, rows: pd.Index, items: pd.Index, why: str) -> None:
    """Raise an error that names the first of the stored cells for which `bad` is true."""
    if bad.any():
        k = int(np.argmax(bad))
        others = f" {bad.sum() - 1:,} more cells have the same fault." if bad.sum() > 1 else ""
        raise DataError(
            f"Row {show(rows[cells.row[k]])}, item {show(items[cells.col[k]])} "
            f"holds {cells.data[k]:.12g}: {why}.{others}"
        )


def outliers(matrix: sparse.csr_array) -> np.ndarray:
    """Which columns reach 1,000 times the typical column's largest value."""
    peaks = np.zeros(matrix.shape[1])
    np.maximum.at(peaks, matrix.indices, matrix.data)
    typical = np.quantile(peaks[peaks > 0], 0.5, method="lower") if matrix.nnz else 1
    return peaks > 1000 * typical


def cell_numbers(cells: sparse.coo_array) -> np.ndarray:
    return cells.row.astype(np.int64) * cells.shape[1] + cells.col


def as_numbers(values: pd.Series, rows: pd.Series, items: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = np.isnan(numbers) & values.notna().to_numpy()
    if bad.any():
        k = int(np.argmax(bad))
        raise DataError(
            f"Row {show(rows.iloc[k])}, item {show(items.iloc[k])} holds {show(values.iloc[k])}, "
            "which is not a number. Replace it with one, or list the cell in `mask=`."
        )
    return numbers


def text_columns(table: pd.DataFrame) -> list[Any]:
    """Those that hold something else than numbers. A column of objects may hold numbers, such as `Decimal`s."""
    numbers = ("decimal", "integer", "floating", "mixed-integer-float", "boolean")
    others = [j for j, dtype in enumerate(table.dtypes) if not pd.api.types.is_numeric_dtype(dtype)]
    return [table.columns[j] for j in others if pd.api.types.infer_dtype(table.iloc[:, j]) not in numbers]


def is_sparse_frame(table: pd.DataFrame) -> bool:
    return bool(table.size) and all(d == pd.SparseDtype(getattr(d, "subtype", float), 0) for d in table.dtypes)


def as_sparse(matrix: Any) -> sparse.coo_array:
    """A float64 copy that keeps repeated entries apart."""
    if isinstance(matrix, pd.DataFrame):
        if text := text_columns(matrix):
            raise DataError(
                f"The columns {preview(text)} are not numeric. Move row ids to the index with `set_index`, "
                "or use `Interactions.from_frame` for a long table."
            )
        matrix = matrix.sparse.to_coo() if is_sparse_frame(matrix) else matrix.to_numpy(float, na_value=np.nan)
    if isinstance(matrix, str | os.PathLike):
        raise DataError(f"Expected a matrix, not the text {str(matrix)!r:.60}. For a file, use `read_interactions`.")
    if not sparse.issparse(matrix):
        try:
            matrix = np.ma.asarray(matrix, dtype=float).filled(np.nan)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The matrix is not a rectangle of numbers ({error}). "
                "For lists of item labels, use `Interactions.from_baskets`."
            ) from None
    if matrix.ndim != 2:
        raise DataError(f"The matrix must have two axes, rows by items, but has shape {matrix.shape}.")
    cells = sparse.coo_array(matrix)
    return sparse.coo_array((cells.data.astype(float), (cells.row, cells.col)), shape=cells.shape)
