"""The values of pandas and numpy whose own `to_dict` or `tolist` would lose data. Neither library is imported."""

import sys
from typing import Any

from ..values import derives_from


def from_array_library(value: Any) -> Any:
    """A plainer form of the value, whose parts may need converting in turn. Any other value comes back itself."""
    cls = type(value)
    if pandas := sys.modules.get("pandas"):
        if value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None):
            return None
        if derives_from(cls, "pandas.DataFrame"):
            return _table(value)
        if derives_from(cls, "pandas.Series"):
            pairs = list(zip(value.index, _cells(value), strict=True))
            return dict(pairs) if value.index.is_unique else pairs
        if derives_from(cls, "pandas.Index") or derives_from(cls, "pandas.api.extensions.ExtensionArray"):
            return value if derives_from(cls, "pandas.MultiIndex") else _cells(value)
        if derives_from(cls, "pandas.Timedelta"):
            return value.to_timedelta64()
    return _from_numpy(value) if derives_from(cls, "numpy.ndarray") or derives_from(cls, "numpy.generic") else value


def _table(frame: Any) -> dict[str, Any]:
    """Names once and then rows, so that labels may repeat. An index that only counts the rows is left out."""
    index = frame.index
    levels = [] if index.name is None and index.equals(frame.reset_index(drop=True).index) else range(index.nlevels)
    names = ["index" if index.names[level] is None else index.names[level] for level in levels]
    columns = [*map(index.get_level_values, levels), *(column for _, column in frame.items())]
    return {"columns": [*names, *frame.columns], "rows": list(map(list, zip(*map(_cells, columns), strict=True)))}


def _cells(column: Any) -> list[Any]:
    cells = _from_numpy(column.to_numpy()) if column.dtype in ("float16", "float32") else column.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)]


def _from_numpy(value: Any) -> Any:
    dtype = value.dtype
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    is_short_float = dtype.kind == "f" and dtype.itemsize < 8  # widened as it is, 0.1 would be 0.10000000149
    if dtype.kind not in "mM" and not dtype.names and not is_short_float:
        return value
    if is_short_float:
        return value.astype(str).astype(float).tolist() if value.ndim else float(str(value))
    if value.ndim:
        return list(value)
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    if (text := str(value)) == "NaT":
        return None
    if dtype.kind == "M":
        return text.rstrip("0").rstrip(".") if "." in text else text
    return _duration(value[()])


def _duration(value: Any) -> Any:
    """A timedelta where one can hold it. `tolist` gives a bare count for years, months, nanoseconds and aeons."""
    from decimal import Decimal

    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    sign = "-" * (count < 0)
    if unit in ("Y", "M"):
        return f"{sign}P{abs(count)}{unit}"
    if not (digits := {"ns": 9, "ps": 12, "fs": 15, "as": 18}.get(unit)):
        return str(value) if isinstance(item := value.item(), int) and unit != "generic" else item
    if count % 10 ** (digits - 6):
        return f"{sign}PT{Decimal(abs(count)).scaleb(-digits).normalize():f}S"
    return value.astype("timedelta64[us]").item()
