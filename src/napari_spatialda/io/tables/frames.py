"""Conversion of a user's data frame to Arrow, whose columns each have one type."""

import pandas as pd
import pyarrow as pa


def convert_series(values: pd.Series) -> pa.Array:
    """Return ``values`` with their own type. Values of mixed types become text."""
    try:
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_nested(array.type):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array(
        values.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True
    )


def convert_frame(frame: pd.DataFrame) -> pa.Table:
    return pa.table({str(name): convert_series(values) for name, values in frame.items()})
