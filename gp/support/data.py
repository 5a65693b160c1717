"""The one conversion of the user's data, from NumPy, pandas, xarray or what narwhals reads.

It keeps names, row labels, missing cells, units of time, time zones and declared orders.
"""

import datetime
import math
from collections.abc import Collection, Iterator, Mapping, Sized
from typing import Any

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from .notes import DataWarning, note
from .validation import check_room

Data = Any  # an array, a list, or any library's series or table
# A constant that is true for a run stored in format 1, whose data is read as it was then.
FORMAT_1 = "format_1"
NUMBER, TIME, ZONED_TIME, DURATION = "number", "time", "zoned_time", "duration"
_PANDAS = pd.DataFrame | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
_COPIES = 40  # of a table, which a fit holds at once
_KIND_NAMES = {
    NUMBER: "numbers",
    TIME: "dates or times with no time zone",
    ZONED_TIME: "dates or times in a time zone",
    DURATION: "durations",
}


def through_narwhals(data: Data) -> nw.DataFrame[Any] | nw.Series[Any] | None:
    """The table or series of a library besides pandas, such as polars."""
    if isinstance(data, _PANDAS):
        return None
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def shape_of(data: Data) -> tuple[int, ...]:
    """A list has only its length here. Whatever is not data has no dimensions."""
    if isinstance(data, xr.Dataset):
        return (*data.sizes.values(), len(data)) if len(data.sizes) == 1 else ()
    if isinstance(shape := getattr(data, "shape", None), tuple):
        return shape
    is_sequence = isinstance(data, Sized) and hasattr(data, "__getitem__")
    return (len(data),) if is_sequence and not isinstance(data, str | bytes | Mapping) else ()


def take_rows(data: Data, rows: np.ndarray) -> Data:
    """The rows at these positions, in the data's own type if it is an array or a table."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows]
    if sparse.issparse(data):
        return data.tocsr()[rows]
    if isinstance(data, xr.Dataset):
        return data.isel(dict.fromkeys(data.sizes, rows))
    if (wrapped := through_narwhals(data)) is not None:
        return wrapped[rows.tolist()].to_native()
    return (data if hasattr(data, "shape") else np.asarray(_without_masks(data)))[rows]


def row_labels(data: Data) -> pd.Index | None:
    """The index of pandas, or xarray's along the first dimension."""
    if isinstance(data, xr.DataArray | xr.Dataset):
        return data.indexes.get(next(iter(data.sizes), None))
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def note_unaligned(arguments: Mapping[str, Any], row_counts: Collection[int]) -> None:
    """Rows are paired by position, so say if two arguments' labels would pair them otherwise."""
    first: dict[int, tuple[str, pd.Index]] = {}
    for name, data in _flattened(arguments):
        if (labels := row_labels(data)) is not None and len(labels) in row_counts:
            other, theirs = first.setdefault(len(labels), (name, labels))
            if not labels.equals(theirs):
                note(
                    f"the indexes of {other} and {name} disagree, and their rows are paired by "
                    f"position: to pair them by label, reindex {name} like {other}, or to keep "
                    "this pairing, pass plain arrays",
                    DataWarning,
                )


def _flattened(arguments: Mapping[Any, Any]) -> Iterator[tuple[Any, Data]]:
    for name, value in arguments.items():
        if isinstance(value, dict | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _flattened({f"{name}[{key!r}]": item for key, item in items})
        else:
            yield name, value


def blank_masked(data: Data) -> Data:
    """A masked array with NaN under its mask, so that code which drops the mask still sees gaps."""
    if not (isinstance(data, np.ma.MaskedArray) and data.dtype.names is None and data.mask.any()):
        return data
    kind = data.dtype.kind
    values = data.data.astype(data.dtype if kind in "fmM" else float if kind in "biu" else object)
    values[data.mask] = "NaT" if kind in "mM" else np.nan
    return np.ma.array(values, mask=data.mask)


def _without_masks(data: Data) -> Data:
    if isinstance(data, list | tuple):
        return [_without_masks(item) for item in data]
    return np.asarray(blank_masked(data))[()] if isinstance(data, np.ma.MaskedArray) else data


def as_array(data: Data) -> np.ndarray:
    """An array of any shape, with NaN in missing cells. Its type is numeric if the data is."""
    array = np.asarray(
        as_table("data", data) if isinstance(data, xr.Dataset) else _without_masks(data)
    )
    if array.dtype != object:
        return array
    cells = pd.Series(array.ravel()).where(pd.notna(array.ravel()), np.nan)
    if pd.api.types.infer_dtype(cells) in ("decimal", "boolean", "mixed-integer-float"):
        cells = cells.astype(float)
    return cells.infer_objects().to_numpy().reshape(array.shape)


def as_coordinates(argument: str, data: Data) -> np.ndarray:
    """Floats for a model of the user's own. Typed times count in their unit, and others in days."""
    array = np.asarray(data)
    if array.dtype.kind not in "mMO" or array.ndim not in (1, 2):
        return np.asarray(data, float)
    table = as_table(argument, data)
    try:
        values = np.asarray(data, float)
    except TypeError:  # Python's own dates and durations
        return np.column_stack([as_floats(each) for _, each in table.items()]).reshape(array.shape)
    timed = [dtype for dtype in table.dtypes if dtype.kind in "mM"]
    for dtype in [array.dtype] if array.dtype.kind in "mM" else timed[:1]:
        if (unit := getattr(dtype, "unit", None) or np.datetime_data(dtype)[0]).endswith("s"):
            note(
                f"{argument} are times that count in the unit {unit!r}, so a lengthscale does too: "
                'to choose the unit, pass numbers such as (x - start) / np.timedelta64(1, "D")',
                DataWarning,
            )
    return values


def as_table(argument: str, data: Data) -> pd.DataFrame:
    """The data as a pandas table. Columns with no names are numbered."""
    if isinstance(data, jax.core.Tracer):
        raise ValueError(
            f"{argument} is traced, but zoo models check and scale their data: pass plain arrays, "
            "and leave jit_model_args=False"
        )
    table = _frame(argument, data)
    loose = [i for i, dtype in enumerate(table.dtypes) if _is_loose(dtype)]
    if loose:
        table = table.infer_objects()
        dtypes = list(table.dtypes)
        for place in (place for place in loose if _is_loose(dtypes[place])):
            table.isetitem(place, _typed(argument, table.iloc[:, place]))
    return table


def _frame(argument: str, data: Data) -> pd.DataFrame:
    if sparse.issparse(data):
        check_room(
            f"the {math.prod(data.shape):,} cells of {argument}", _COPIES * math.prod(data.shape)
        )
        return pd.DataFrame(data.toarray(), copy=False)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        data = pd.Series(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    if isinstance(wrapped := through_narwhals(data), nw.DataFrame):
        return pd.DataFrame({each.name: _column(argument, each) for each in wrapped.iter_columns()})
    if wrapped is not None and wrapped.dtype != nw.Array:
        return pd.DataFrame({wrapped.name or 0: _column(argument, wrapped)})
    if isinstance(data, xr.Dataset):
        if len(data.sizes) != 1:
            raise ValueError(f"{argument} must have one dimension, not {list(data.sizes)}")
        return data.to_dataframe()[list(data)]
    if isinstance(data, xr.DataArray) and data.ndim in (1, 2):
        values = data.variable.to_index() if data.ndim == 1 else data.values
        table = _frame(argument, data.values if values.dtype.kind in "biufm" else values)
        names = data.indexes.get(data.dims[1]) if data.ndim == 2 else [data.name or 0]
        table.columns = table.columns if names is None else names
        return table if (index := row_labels(data)) is None else table.set_axis(index)
    if fields := getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame({name: _frame(argument, data[name])[0] for name in fields})
    plain = _without_masks(data)
    array = np.asarray(plain)
    if array.ndim not in (1, 2):
        found = f"shape {array.shape}" if array.dtype != object else f"a {type(data).__name__}"
        raise ValueError(f"{argument} must have one or two dimensions, not {found}")
    # NumPy would turn the numbers in a list that also holds text into text.
    keeps_types = isinstance(data, list) and array.dtype.kind not in "mM"
    return pd.DataFrame(plain if keeps_types else _in_pandas_units(argument, array))


def _column(argument: str, column: nw.Series[Any]) -> Any:
    """By way of NumPy, since the direct conversion to pandas needs pyarrow."""
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(column.to_list(), dtype.categories, ordered=True)
    if dtype.is_nested():
        return pd.Series(column.to_list())
    values = _in_pandas_units(argument, column.to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(dtype.time_zone).array
    return values


def _in_pandas_units(argument: str, array: np.ndarray) -> np.ndarray:
    """pandas has only four units of time. To NumPy, a month is a twelfth of 365.2425 days."""
    if array.dtype.kind not in "mM":
        return array
    unit = np.datetime_data(array.dtype)[0]
    if unit in ("generic", "ps", "fs", "as") and not np.isnat(array).all():
        raise ValueError(
            f"{argument} is {array.dtype}: give it a unit of nanoseconds or more, or pass numbers"
        )
    return array.astype(f"{array.dtype.kind}8[{unit if unit in ('ms', 'us', 'ns') else 's'}]")


def _is_loose(dtype: Any) -> bool:
    return dtype == np.dtype(object) or isinstance(dtype, pd.ArrowDtype)


def _typed(argument: str, column: pd.Series) -> Any:
    """Dates, times and durations that are held as Python objects, in pandas' types for them."""
    seen = column.dropna().tolist()
    if seen and all(isinstance(cell, datetime.timedelta | np.timedelta64) for cell in seen):
        return pd.to_timedelta(column.astype(object))
    if seen and all(isinstance(cell, datetime.date | np.datetime64) for cell in seen):
        zoned = {getattr(cell, "tzinfo", None) is not None for cell in seen}
        if len(zoned) > 1:
            raise ValueError(f"{argument} mixes times that have a time zone with times that do not")
        return pd.to_datetime(column.astype(object), utc=zoned.pop())
    return column


def kinds_constant(argument: str) -> str:
    """The `from_data` constant that a conversion keeps, if it takes times in any unit or zone."""
    return f"{argument}_kinds"


def by_name_constant(argument: str) -> str:
    """The `from_data` constant of a model that picks columns by name, and checks them itself."""
    return f"{argument}_by_name"


def matching_places(levels: pd.Index, labels: Any) -> np.ndarray:
    """Of each label among the levels, or -1. The number 7 in one file may be "7" in another."""
    labels = pd.Index(labels, tupleize_cols=False)
    places, spelt = levels.get_indexer(labels), levels.astype(str)
    if (places < 0).any() and spelt.is_unique:
        return np.where(places < 0, spelt.get_indexer(labels.astype(str)), places)
    return places


def extended_places(levels: pd.Index, labels: Any) -> tuple[np.ndarray, pd.Index]:
    """The places of labels, where any unseen ones follow the levels, and those unseen ones."""
    places = matching_places(levels, labels)
    new_places, unseen = pd.factorize(labels[places < 0])
    places[places < 0] = len(levels) + new_places
    return places, unseen


def kind_of(dtype: Any) -> str:
    """What a column measures. Only columns of one kind can be compared; text counts as NUMBER."""
    if isinstance(dtype, pd.CategoricalDtype):
        return kind_of(dtype.categories.dtype)
    if isinstance(dtype, pd.PeriodDtype):
        return dtype.name
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ZONED_TIME
    return {"M": TIME, "m": DURATION}.get(dtype.kind, NUMBER)


def require_kind(where: str, now: str, fitted: str, format_1: bool) -> None:
    """Format 1 stored zoned times in UTC with no zone, so its runs take both."""
    if now == fitted or (format_1 and {now, fitted} == {TIME, ZONED_TIME}):
        return
    cure = "give it as the fit had it"
    if {now, fitted} == {TIME, ZONED_TIME}:
        cure = "say which zone is meant, with tz_localize or replace_time_zone"
    elif fitted == DURATION:
        cure = 'give it a unit, as in pd.to_timedelta(values, unit="D")'
    now, fitted = (_KIND_NAMES.get(kind, f"dates as {kind}") for kind in (now, fitted))
    raise ValueError(f"{where} holds {now}, but the fit had {fitted}: {cure}")


def is_named(table: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in table.columns)


def column_name(argument: str, table: pd.DataFrame, column: Any) -> str:
    """For messages."""
    anonymous = table.shape[1] == 1 and not isinstance(column, str)
    return argument if anonymous else f"column {column!r} of {argument}"


def _decoded(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    values = column.cat.categories.array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, column.index, name=column.name)


def as_instants(column: pd.Series) -> pd.Series:
    """Times in UTC with no zone, and periods as their starts. Other values are unchanged."""
    column = _decoded(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column.dt.tz_convert(None) if isinstance(column.dtype, pd.DatetimeTZDtype) else column


def as_floats(column: pd.Series, duration_unit: str = "D") -> np.ndarray:
    """Times count in days since 1970, and periods in their own steps since then.

    What is missing, or is no real number, becomes NaN.
    """
    column = _decoded(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        return np.where(column.isna(), np.nan, column.array.asi8)
    column = as_instants(column)
    if column.dtype.kind == "M":
        return (column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    if column.dtype.kind == "m":
        return column.to_numpy() / np.timedelta64(1, duration_unit)  # type: ignore[call-overload]
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.dtype.kind == "c":
        return np.where(np.imag(numbers) == 0, np.real(numbers), np.nan)
    return numbers.to_numpy(float, na_value=np.nan)
