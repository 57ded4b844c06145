"""Between Arrow and NumPy. pyarrow's usual conversions import pandas, for 0.3 s and 40 MB."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def matrix_of(batch: pa.RecordBatch) -> np.ndarray:
    """Integer and floating-point columns as floats, with NaN for nulls."""
    return np.asarray(batch.to_tensor(null_to_nan=True))


def vector_of(array: pa.Array) -> np.ndarray:
    return matrix_of(pa.RecordBatch.from_arrays([array], ["only"]))[:, 0]


def of_numbers(values: np.ndarray) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, content])


def of_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def repeated(text: str, rows: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(of_numbers(np.zeros(rows, np.int32)), of_texts([text]))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
