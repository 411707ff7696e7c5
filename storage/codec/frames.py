"""pandas's frames, series, indexes and scalars. pandas is imported only to load one.

A column is `[sort, details, values]`. No stored text goes to pandas's own parser of dtypes, which
imports the libraries that a name asks for.
"""

import sys
from collections.abc import Callable
from datetime import timezone
from importlib import import_module
from typing import Any, Final

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.storage.codec.kinds import Kind, Refusal, Unavailable, exactly

_MASKED: Final = {
    "boolean": "BooleanDtype",
    **{f"Float{bits}": f"Float{bits}Dtype" for bits in (32, 64)},
    **{f"{sign}Int{n}": f"{sign}Int{n}Dtype" for sign in ("", "U") for n in (8, 16, 32, 64)},
}
_UNITS: Final = {unit: f"datetime64[{unit}]" for unit in ("s", "ms", "us", "ns")}
_SPANS: Final = {unit: f"timedelta64[{unit}]" for unit in _UNITS}
_NO_TIME: Final = -(2**63)


def _pandas() -> Any:
    return import_module("pandas")


def _numpy() -> Any:
    return import_module("numpy")


def _built(part: Any, cls: type) -> Any:
    if type(part) is StoredObject:
        raise Unavailable
    if not isinstance(part, cls):
        raise ValueError(f"{type(part).__name__} in place of {cls.__name__}")
    return part


# Times


def _dump_zone(zone: Any) -> Any:
    """pandas 2 makes its zones with pytz, and reads one back from its name."""
    if zone is None or type(zone).__module__.partition(".")[0] not in ("pytz", "dateutil"):
        return zone
    offset = zone.utcoffset(None)
    return getattr(zone, "zone", None) or (zone if offset is None else timezone(offset))


def _load_zone(zone: Any) -> Any:
    if type(zone) is StoredObject:
        raise Unavailable
    if type(zone) is str and zone.startswith("dateutil/"):
        raise ValueError("a time zone that names a file")
    return zone


def _dump_times(times: Any) -> list[Any]:
    """As text in UTC, which a reader without pandas can show."""
    naive = times if times.tz is None else times.tz_convert(None)
    return ["times", [times.unit, _dump_zone(times.tz)], naive.to_numpy().astype(str).tolist()]


def _load_times(details: list[Any], texts: list[str]) -> Any:
    unit, zone = details
    times = _pandas().DatetimeIndex(_numpy().array(exactly(list, texts), _UNITS[unit]))
    return (times if zone is None else times.tz_localize("UTC").tz_convert(_load_zone(zone))).array


def _dump_timestamp(time: Any) -> list[Any]:
    return [str(time.to_datetime64()), time.unit, _dump_zone(time.tz)]


def _load_timestamp(cls: Any, text: str, unit: str, zone: Any) -> Any:
    time = cls(_numpy().array(exactly(str, text), _UNITS[unit])[()])
    return time if zone is None else time.tz_localize("UTC").tz_convert(_load_zone(zone))


def _show_timestamp(text: str, unit: str, zone: Any) -> dict[str, Any]:
    return {"value": text} if zone is None else {"utc": text, "zone": zone}


# Columns


def _dump_column(holder: Any) -> list[Any]:
    """Of a series or an index."""
    pandas, dtype, values = _pandas(), holder.dtype, holder.array
    if isinstance(values, pandas.arrays.DatetimeArray):
        return _dump_times(values)
    if isinstance(values, pandas.arrays.TimedeltaArray):
        return ["durations", values.unit, values.asi8.tolist()]
    if isinstance(dtype, _numpy().dtype):
        array = holder.to_numpy()
        return ["objects", None, array.tolist()] if dtype.hasobject else ["numpy", None, array]
    if isinstance(dtype, pandas.StringDtype):
        details = [dtype.storage, dtype.na_value is pandas.NA]
        return ["text", details, values.to_numpy(object, na_value=None).tolist()]
    if dtype.name in _MASKED:
        return ["masked", dtype.name, values.to_numpy(object, na_value=None).tolist()]
    if isinstance(dtype, pandas.CategoricalDtype):
        return ["categories", [dtype.categories, dtype.ordered], values.codes.tolist()]
    if isinstance(dtype, pandas.PeriodDtype):
        return ["periods", [values.freqstr, values.asi8.tolist()], list(map(str, values))]
    if isinstance(dtype, pandas.IntervalDtype):
        return ["intervals", values.closed, [values.left, values.right]]
    raise Refusal(holder, f"its dtype {dtype} has no portable form; convert it with astype()")


def _load_text(details: list[Any], texts: list[str | None]) -> Any:
    storage, uses_na = details
    options = {} if uses_na else {"na_value": float("nan")}
    return _pandas().array(exactly(list, texts), _pandas().StringDtype(storage, **options))


def _load_categories(details: list[Any], codes: list[int]) -> Any:
    categories, ordered = details
    pandas = _pandas()
    dtype = pandas.CategoricalDtype(_built(categories, pandas.Index), ordered)
    return pandas.Categorical.from_codes(exactly(list, codes), dtype=dtype)


def _load_periods(details: list[Any], _shown_texts: list[str]) -> Any:
    freq, ordinals = details
    ordinals = _numpy().array(exactly(list, ordinals), "int64")
    return _pandas().arrays.PeriodArray(ordinals, _pandas().PeriodDtype(freq))


def _load_intervals(closed: str, sides: list[Any]) -> Any:
    left, right = (_built(side, _pandas().Index) for side in exactly(list, sides))
    if _pandas().RangeIndex in (type(left), type(right)):
        raise ValueError("a range in place of stored values")
    return _pandas().arrays.IntervalArray.from_arrays(left, right, closed)


_COLUMNS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "numpy": lambda _, array: _built(array, _numpy().ndarray),
    "objects": lambda _, items: _numpy().fromiter(exactly(list, items), object, len(items)),
    "times": _load_times,
    "text": _load_text,
    "masked": lambda name, items: _pandas().array(
        exactly(list, items), getattr(_pandas(), _MASKED[name])()
    ),
    "categories": _load_categories,
    "durations": lambda unit, counts: (
        _numpy().array(exactly(list, counts), "int64").view(_SPANS[unit])
    ),
    "periods": _load_periods,
    "intervals": _load_intervals,
}


def _load_column(column: list[Any], size: int | None = None) -> Any:
    sort, details, stored = exactly(list, column)
    values = _COLUMNS[sort](details, stored)
    if values.ndim != 1 or size not in (None, len(values)):
        raise ValueError("a column of the wrong size")
    return values


def _shown(part: Any) -> Any:
    """The items of an array or an index that was read without its library."""
    return part.fields.get("values", part) if type(part) is StoredObject else part


def _show_column(column: list[Any]) -> Any:
    sort, details, values = column
    if sort == "categories" and type(labels := _shown(details[0])) is list:
        return [labels[code] if code >= 0 else None for code in exactly(list, values)]
    if sort == "times" and details[1] is not None:
        return [text if text == "NaT" else f"{text}Z" for text in exactly(list, values)]
    if sort == "durations":
        return ["NaT" if n == _NO_TIME else f"{n} {details}" for n in exactly(list, values)]
    if sort == "intervals" and all(type(_shown(side)) is list for side in exactly(list, values)):
        return [list(ends) for ends in zip(*map(_shown, values), strict=True)]
    return _shown(values)


# Indexes


def _dump_index(index: Any) -> list[Any]:
    freq = getattr(index, "freq", None) if index.dtype.kind in "mM" else None
    is_named = freq is not None and _pandas().tseries.frequencies.to_offset(freq.freqstr) == freq
    return [_dump_column(index), index.name, index.freqstr if is_named else None]


def _load_index(cls: Any, column: list[Any], name: Any, freq: str | None) -> Any:
    values = _load_column(column)
    index = cls(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return index if freq is None else type(index)(index, freq=exactly(str, freq))


def _dump_levels(index: Any) -> list[Any]:
    return [list(index.levels), [codes.tolist() for codes in index.codes], list(index.names)]


def _load_levels(cls: Any, levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    return cls(
        [_built(level, _pandas().Index) for level in exactly(list, levels)],
        [exactly(list, each) for each in exactly(list, codes)],
        names=exactly(list, names),
    )


def _show_levels(levels: list[Any], codes: list[Any], names: list[Any]) -> dict[str, Any]:
    pairs = zip(exactly(list, levels), codes, strict=True)
    labels = [_show_column(["categories", [level], each]) for level, each in pairs]
    return {"names": names, "values": [list(row) for row in zip(*labels, strict=True)]}


# Series and frames


def _as_series(column: list[Any], size: int) -> Any:
    values = _load_column(column, size)
    return _pandas().Series(values, dtype=values.dtype, copy=False)


def _load_series(cls: Any, column: list[Any], index: Any, name: Any, attrs: Any) -> Any:
    series = _as_series(column, len(_built(index, _pandas().Index)))
    series.index, series.name, series.attrs = index, name, exactly(dict, attrs)
    return series


def _show_series(column: list[Any], index: Any, name: Any, attrs: Any) -> dict[str, Any]:
    return {"name": name, "index": _shown(index), "values": _show_column(column)}


def _dump_frame(frame: Any) -> list[Any]:
    columns = [_dump_column(series) for _, series in frame.items()]
    return [columns, frame.index, frame.columns, frame.attrs]


def _load_frame(cls: Any, columns: list[Any], index: Any, names: Any, attrs: Any) -> Any:
    size = len(_built(index, _pandas().Index))
    by_place = {place: _as_series(each, size) for place, each in enumerate(exactly(list, columns))}
    frame = cls(by_place, index=_pandas().RangeIndex(size))
    frame.index, frame.columns = index, _built(names, _pandas().Index)
    frame.attrs = exactly(dict, attrs)
    return frame


def _show_frame(columns: list[Any], index: Any, names: Any, attrs: Any) -> dict[str, Any]:
    values, labels = [_show_column(column) for column in exactly(list, columns)], _shown(names)
    if type(labels) is list and len(set(map(str, labels))) == len(values):
        return {"index": _shown(index), "columns": dict(zip(map(str, labels), values, strict=True))}
    return {"index": _shown(index), "names": labels, "columns": values}


def _kind(code: int, name: str, dump: Any, load: Any, show: Any) -> Kind:
    return Kind(code, "pandas", name, dump, load, lambda value, path: [], show)


def _missing(code: int, name: str) -> Kind:
    return _kind(code, name, lambda _: [], lambda value: value, lambda: {"value": None})


INDEX: Final = _kind(
    84, "Index", _dump_index, _load_index,
    lambda column, name, freq: {"name": name, "values": _show_column(column)},
)  # fmt: skip

KINDS: Final = (
    _kind(82, "DataFrame", _dump_frame, _load_frame, _show_frame),
    _kind(
        83, "Series",
        lambda series: [_dump_column(series), series.index, series.name, series.attrs],
        _load_series,
        _show_series,
    ),
    INDEX,
    _kind(85, "MultiIndex", _dump_levels, _load_levels, _show_levels),
    _kind(
        86, "RangeIndex",
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda cls, start, stop, step, name: cls(exactly(int, start), stop, step, name=name),
        lambda start, stop, step, name: {"name": name, "values": range(start, stop, step)},
    ),
    _kind(87, "Timestamp", _dump_timestamp, _load_timestamp, _show_timestamp),
    _kind(
        88, "Timedelta",
        lambda span: [int(span.to_timedelta64().view("int64")), span.unit],
        lambda cls, count, unit: cls(_numpy().timedelta64(exactly(int, count), unit)),
        lambda count, unit: {"value": f"{count} {unit}"},
    ),
    _kind(
        89, "Period",
        lambda period: [str(period), period.ordinal, period.freqstr],
        lambda cls, text, ordinal, freq: cls(ordinal=exactly(int, ordinal), freq=freq),
        lambda text, ordinal, freq: {"value": text},
    ),
    _kind(
        90, "Interval",
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda cls, *parts: cls(*parts),
        lambda left, right, closed: {"left": left, "right": right, "closed": closed},
    ),
    _missing(91, "NaT"),
    _missing(92, "NA"),
)  # fmt: skip

_INDEXES: Final = ("Datetime", "Timedelta", "Period", "Categorical", "Interval")


def kind_of(cls: type) -> Kind | None:
    """For the classes that do not have their kind's name."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if any(cls is getattr(pandas, f"{sort}Index") for sort in _INDEXES):
        return INDEX
    missing = (kind for kind in KINDS if kind.name in ("NaT", "NA"))
    return next((kind for kind in missing if type(getattr(pandas, kind.name)) is cls), None)
