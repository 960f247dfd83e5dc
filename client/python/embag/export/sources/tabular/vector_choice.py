"""Chooses the columns of vectors. If more than one choice fits, the export is refused."""

import re
from fnmatch import fnmatchcase

import pyarrow as pa

from embag.export.errors import ExportError, quote, some_of
from embag.export.keys import is_key_name
from embag.export.options import Options
from embag.export.sources.tabular import cells
from embag.export.sources.tabular.columns import EVIDENT_ROWS, SHOWN, Column
from embag.export.sources.tabular.key_column import is_text
from embag.export.sources.tabular.part import UNNAMED_INDEX
from embag.export.sources.tabular.vectors import is_numeric, listed_type

_FRACTION = re.compile(r"""(?:[\[,:] ?|[\[,] ?')-?\d+\.\d+(?:e-?\d+)?'?(?=[,)}\]])""")
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


def choose_vectors(columns: list[Column], options: Options, *, has_names: bool) -> list[str]:
    """One column of vectors, or a column for each dimension."""
    key = None if "keys_file" in options else options.get("key_column")
    has_index = any(c.name == UNNAMED_INDEX and not c.counts_from(0) for c in columns)
    if has_index and key is None:  # Then no dimension needs to be taken for the keys.
        options = options | {"key_column": UNNAMED_INDEX}
    columns = [c for c in columns if c.name not in (key, UNNAMED_INDEX) and not c.is_implied]
    lists = _lists(columns)
    if (given := options.get("vector_column")) is not None:
        return _named(given, columns, lists)
    series = _series(columns)
    if not any(map(_holds_floats, lists)) and (
        nested := [c.name for c in columns if c not in lists and _hides_floats(c)]
    ):
        raise ExportError(
            f"the vectors may be inside the records of {some_of(nested)}; save them as "
            "a column of lists of numbers, or choose another with --vector-column"
        )
    if not lists:
        names = _dimensions(columns, series, options, has_names=has_names)
        if set(names) <= {column.name for column in columns if column.is_integer}:
            _check_no_scale(names, columns)
        return names
    choices = [column.name for column in lists]
    wide = {p: len(members) for p, members in series.items() if has_names and members[-1].is_float}
    if any(map(_holds_floats, lists)):  # A short list may be a place on a map.
        choices += [pattern for pattern, count in wide.items() if count > _length(lists[0])]
    else:  # Such a list may be of genres, or of codes.
        _check_no_scale(choices, columns)
        floats = [c.name for c in columns if has_names and c.is_float and not c.is_whole]
        choices += wide or [",".join(floats)] * (len(floats) > 1)
    if len(choices) > 1:
        raise ExportError(f"choose --vector-column from {some_of(choices, SHOWN)}")
    return choices


def _check_no_scale(integers: list[str], columns: list[Column]) -> None:
    if scales := [c.name for c in columns if c.is_float and "scale" in c.name.lower()]:
        raise ExportError(
            f"{some_of(integers)} holds integers beside {some_of(scales)}, so it may be "
            "quantised; multiply them out, or take the integers with --vector-column"
        )


def _length(column: Column) -> int:
    return len(re.findall(r"\d[\d.e+-]*", str(column.values[0].as_py())))


def _lists(columns: list[Column]) -> list[Column]:
    typed = {c.name for c in columns if listed_type(c.values.type) is not None}
    written = [c for c in columns if 2 * sum(map(cells.is_list, c.texts)) > len(c.texts)]
    if typed:  # Text such as "3 7" is then more likely a key.
        written = [c for c in written if _holds_floats(c)]
        if any(_holds_floats(c) for c in columns if c.name in typed):
            written = [c for c in written if cells.is_bracketed(c.texts[0])]
    names = typed | {column.name for column in written}
    return [column for column in columns if column.name in names]


def _hides_floats(column: Column) -> bool:
    """Whether the column holds floats nested in a form that the exporter cannot read."""
    if re.search(r"list<\w+: (halffloat|float|double)>", str(column.values.type)):
        return True
    rows = column.values[:EVIDENT_ROWS].to_pylist() if column.values.type.num_fields else []
    return any(len(_FRACTION.findall(str(row))) > 1 for row in rows)


def _holds_floats(column: Column) -> bool:
    if column.texts:
        return any("." in text for text in column.texts)
    return not pa.types.is_integer(listed_type(column.values.type))


def _series(columns: list[Column]) -> dict[str, list[Column]]:
    """Groups numbered columns such as e0, e1, e2, in numeric order, under a glob such as e*."""
    groups: dict[str, list[tuple[int, Column]]] = {}
    for column in columns:
        if match := _NUMBERED.fullmatch(column.name):
            groups.setdefault(f"{match[1]}*{match[3]}", []).append((int(match[2]), column))
    return {
        pattern: [column for _, column in sorted(group, key=lambda member: member[0])]
        for pattern, group in groups.items()
        if len(group) > 1 and any(is_numeric(column.values.type) for _, column in group)
    }


def _named(given: str, columns: list[Column], lists: list[Column]) -> list[str]:
    usable = {c.name: c for c in [*lists, *(c for c in columns if is_numeric(c.values.type))]}
    if given in usable or any(c.name == given and c.texts for c in columns):
        return [given]
    names, series = [], _series(columns)
    for pattern in given.split(","):
        if span := re.fullmatch(r"(\d+)-(\d+)", pattern):
            numbered = series.get("*", [])
            found = [c for c in numbered if int(span[1]) <= int(c.name) <= int(span[2])]
        else:
            found = series.get(pattern) or [c for c in columns if fnmatchcase(c.name, pattern)]
            found = next((s for s in _series(found).values() if len(s) == len(found)), found)
        if not found or not any(column.name in usable for column in found):
            raise ExportError(
                f"--vector-column is {quote(given)}, but the columns of numbers or of lists of "
                f"them are {some_of(usable, SHOWN)}"
            )
        names += [column.name for column in found]
    if len(names) > 1 and (listed := [c.name for c in lists if c.name in names]):
        raise ExportError(f"--vector-column joins columns of numbers, but not {some_of(listed)}")
    return list(dict.fromkeys(names))


def _dimensions(
    columns: list[Column], series: dict[str, list[Column]], options: Options, *, has_names: bool
) -> list[str]:
    if len(series) > 1:
        raise ExportError(f"choose --vector-column from {some_of(series, SHOWN)}")
    is_key_settled = "key_column" in options or "keys_file" in options
    if series:
        [(pattern, members)] = series.items()
        numbers = [int(re.findall(r"\d+", column.name)[-1]) for column in members]
        taken = {member.name for member in members}
        others = [column for column in columns if column.name not in taken]
        if has_names and numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise ExportError(
                f"the numbers of the columns {quote(pattern)} have a gap; if none is missing, "
                f"pass --vector-column {quote(pattern)}"
            )
        floats = [column.name for column in others if column.is_float and not column.is_whole]
        # pandas calls columns of one name v, v.1, v.2.
        if (stem := pattern.removesuffix(".*")) in floats:
            raise ExportError(
                f"choose --vector-column from {some_of([pattern, f'{stem},{pattern}'])}"
            )
        if len(floats) > 1 and (len(floats) >= len(members) or not members[-1].is_float):
            raise ExportError(f"choose --vector-column from {some_of([pattern, ','.join(floats)])}")
        # Spark and Polars number all columns of a file that had no header, the keys' too.
        is_generic = pattern in ("*", "_c*", "column*", "column_*", "V*", "X*", "f*")
        starts_with_ids = pattern != "*" and members[0].is_integer and members[-1].is_float
        if not has_names or (is_generic and (starts_with_ids or not others)):
            members = _without_keys(members, options, has_names=has_names)
        return [column.name for column in members]

    numeric = [c for c in columns if is_numeric(c.values.type) and not is_key_name(c.name)]
    if not has_names and numeric:
        return [column.name for column in numeric]
    floats = [column.name for column in numeric if column.is_float]
    if not floats:
        kinds = ", ".join(f"{quote(c.name)} ({c.values.type})" for c in columns[:SHOWN])
        raise ExportError(
            f"no column holds lists of numbers, nor do several hold floats; there are {kinds}; "
            "--vector-column a,b,c names a column for each dimension"
        )
    has_key = is_key_settled or any(is_text(c.values.type) or is_key_name(c.name) for c in columns)
    if not has_key and numeric[0].is_integer:
        numeric, has_key = numeric[1:], True
    names = [column.name for column in numeric]
    is_alike = len({len(name) == 1 for name in names}) == 1  # Unlike x, y and score.
    is_axes = all(len(name) == 1 for name in names)
    may_hold_keys = not has_key and any(c.is_whole and c.is_distinct for c in numeric)
    if not is_alike or (not is_axes and (names != floats or may_hold_keys or len(names) < 2)):
        raise ExportError(
            f"which of {some_of(names, SHOWN)} make up the vector is not certain; "
            "list them in --vector-column, with commas between"
        )
    return sorted(names) if set(names) <= set("xyz") else names


def _without_keys(members: list[Column], options: Options, *, has_names: bool) -> list[Column]:
    """Drops the key column from unnamed columns. Only their values can tell which it is."""
    while not is_numeric(members[-1].values.type):
        members = members[:-1]
    start = next(at for at, column in enumerate(members) if is_numeric(column.values.type))
    given = None if "keys_file" in options else options.get("key_column")
    if given == "":
        return members[start:]
    texts = [column for column in members if is_text(column.values.type)]
    has_key = bool(given or texts or "keys_file" in options)
    members = members[start:]
    has_floats = any(column.is_float for column in members)
    is_first_key = members[0].is_integer and (has_floats or "key_type" in options)
    if not has_key and is_first_key and not members[0].repeats_zero:
        members, has_key = members[1:], True
    if has_floats:
        is_evident = len(members[0].values) >= EVIDENT_ROWS
        ambiguous = [
            column
            for column in members
            if column.is_integer
            and (column is members[0] or is_evident)
            and len(column.values.unique()) > 1
        ]
        if not has_key and len(members[0].values) > 1:
            ends = [] if all(column.is_whole for column in members) else members[:1]
            ends += [column for column in members[-1:] if column.is_integer]
            ambiguous += [column for column in ends if column.is_whole and column.is_distinct]
    else:
        ambiguous = [] if has_key or has_names else members[:1]
    # A word with a space in it, or a header row of another width, leaves text among the numbers.
    ambiguous += [
        c for c in members if is_text(c.values.type) and not any(map(cells.is_number, c.texts))
    ]
    if ambiguous:
        raise ExportError(
            f"the column {quote(ambiguous[0].name)} may hold keys or labels, "
            "or be part of a matrix; "
            "pass --key-column with its number, or --key-column '' for a bare matrix, or give the "
            "vector's columns, as in --vector-column 2-9"
        )
    return members
