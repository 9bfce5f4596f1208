"""The form of a pandas `DataFrame`.

Parquet holds the columns that have a type. It would change labels, categories and the cells of
`object` columns, so those are kept beside it, as any other values are.
"""

import sys
from io import BytesIO
from typing import Any

from asyncflow.core.blocking import may_block
from asyncflow.core.copying import copy_frame
from asyncflow.core.errors import UnserializableValue
from asyncflow.store.codec.form import CanPack, Form


def _to_data(frame: Any) -> list[Any]:
    may_block()
    return [_table_data(frame), _index_data(frame.index), _index_data(frame.columns), frame.attrs]


def _table_data(frame: Any) -> list[Any]:
    typed, kinds = {}, []
    for position, (_, column) in enumerate(frame.reset_index(drop=True).items()):
        kind = str(column.dtype)
        if kind == "object":
            kinds.append([kind, column.tolist()])
        elif kind == "category":
            typed[str(position)] = column.cat.codes
            kinds.append([kind, _index_data(column.cat.categories), column.cat.ordered])
        else:
            typed[str(position)] = column
            kinds.append([kind])
    return [len(frame), kinds, sys.modules["pandas"].DataFrame(typed).to_parquet()]


def _index_data(index: Any) -> list[Any]:
    if type(index).__name__ == "RangeIndex":
        return [[index.name], range(index.start, index.stop, index.step), None]
    levels = index.set_names([*range(index.nlevels)]).to_frame(index=False)
    return [list(index.names), _table_data(levels), getattr(index, "freqstr", None)]


def _as_parquet(frame: Any, can_pack: CanPack) -> bytes:
    """For cells that only Parquet can hold, such as arrays."""
    if not _from_data(data := frame.to_parquet()).equals(frame):
        raise UnserializableValue(
            "A store cannot keep this DataFrame exactly. Give its `object` columns a type, or put "
            "only plain data in them."
        )
    return bytes(data)


def _from_data(data: Any) -> Any:
    if isinstance(data, bytes):
        return sys.modules["pandas"].read_parquet(BytesIO(data))
    table, index, columns, attrs = data
    frame = _table(*table)
    frame.index, frame.columns, frame.attrs = _index(*index), _index(*columns), attrs
    return frame


def _table(length: int, kinds: list[Any], parquet: bytes) -> Any:
    pandas, typed = sys.modules["pandas"], _from_data(parquet)

    def column(name: str, kind: str, values: Any = None, is_ordered: bool = False) -> Any:
        if kind == "object":
            return pandas.Series(values, dtype=object)
        if kind == "category":
            return pandas.Categorical.from_codes(typed[name], _index(*values), is_ordered)
        return typed[name] if str(typed[name].dtype) == kind else typed[name].astype(kind)

    columns = {position: column(str(position), *each) for position, each in enumerate(kinds)}
    return pandas.DataFrame(columns, index=range(length))


def _index(names: list[Any], data: Any, frequency: str | None) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(data, range):
        return pandas.RangeIndex.from_range(data, *names)
    levels = _table(*data)
    if len(names) > 1:
        return pandas.MultiIndex.from_frame(levels, names=names)
    index = pandas.Index(levels[0], dtype=levels[0].dtype).rename(*names)
    return type(index)(index, freq=frequency) if frequency else index


FORM = Form(_to_data, _from_data, copy=copy_frame, fallback=_as_parquet)
