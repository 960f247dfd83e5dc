"""The embag-export command."""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from embag._version import __version__
from embag.export import ExportError, export, export_delta, export_difference
from embag.export.options import CHOICES, flag

_PER_TABLE: dict[str, tuple[Callable[[str], object], str, str]] = {
    "dtype": (str, "TYPE", "cast the values to this type:"),
    "quantize": (int, "BITS", "quantise each row to this many bits a value (overrides --dtype):"),
    "pooling": (str, "MODE", "the pooling that the table was trained with:"),
    "padding_id": (int, "ID", "the id that is left out of every bag"),
    "on_missing": (str, "WHAT", "what a lookup does with an id that is not in the table:"),
    "id_mapping": (str, "HOW", "how the server maps ids to rows:"),
    "hash_mask": (str, "TEXT", "with farmhash, the only key that maps to row 0"),
    "fbgemm": (str, "TYPE:WIDTH", "how FBGEMM packed the rows: int8, int4, int2, fp16 or fp32"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def _assignment(parse: Callable[[str], object]) -> Callable[[str], tuple[str, object]]:
    def setting(text: str) -> tuple[str, object]:
        pattern, _, value = text.rpartition("=")
        return pattern or "*", parse(value)

    return setting


def _erasure(text: str) -> tuple[str, Path]:
    table, _, file = text.partition("=")
    if not table or not file:
        raise argparse.ArgumentTypeError("must be TABLE=FILE")
    return table, Path(file)


def _add_table_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "--table",
        dest="tables",
        action="append",
        metavar="TABLE",
        help="export the tensors with this name or glob; may be repeated (default: all matrices)",
    )
    add(
        "--rename",
        action="append",
        type=_assignment(str),
        metavar="[TABLE=]NAME",
        help="give a table another name",
    )

    add = parser.add_argument_group(
        "for each table",
        "Without TABLE=, a flag applies to all tables. If repeated, the last match wins.",
    ).add_argument
    for option, (parse, value, text) in _PER_TABLE.items():
        text = f"{text} {', '.join(map(str, CHOICES.get(option, [])))}"
        add(
            flag(option),
            action="append",
            type=_assignment(parse),
            metavar=f"[TABLE=]{value}",
            help=text,
        )


def _parser() -> _Parser:
    parser = _Parser(
        prog="embag-export",
        description="Writes trained embedding tables as a file that embag-server loads.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"embag-export {__version__}")
    add(
        "source",
        metavar="SOURCE",
        nargs="?",
        default=None,
        help="a PyTorch checkpoint, safetensors, .npy, .npz, word vectors, or a table of data in "
        "Parquet, Arrow, CSV, JSON lines or Delta Lake; a file, a folder, or an s3:// or gs:// URL",
    )
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="OUT.safetensors, or a version's folder such as shop/7",
    )
    add("-q", "--quiet", action="store_true", help="print nothing but errors")
    add("--dry-run", action="store_true", help="show what would be read; needs no OUT")
    add(
        "--accept-changes",
        action="store_true",
        help="let servers load this version even if it could break callers",
    )
    _add_table_flags(parser)
    add("--features", metavar="FILE", help="a JSON file of named features")

    add = parser.add_argument_group(
        "keys and vectors", "Needed only if SOURCE can be read in more than one way."
    ).add_argument
    add("--key-column", metavar="NAME", help="the column or array of keys; '' for no keys")
    add("--vector-column", metavar="NAME", help="a column of lists, or several: x,y,z or 'dim_*'")
    add("--keys-file", metavar="FILE", help="a key for each row: text, JSON, .npy or a table")
    add(
        "--on-duplicate",
        choices=CHOICES["on_duplicate"],
        help="which row of a repeated key to keep",
    )
    add("--key-type", choices=CHOICES["key_type"], help="read the keys as integers, or as text")
    add(
        "--no-key-text",
        dest="key_text",
        action="store_false",
        help="store only the hashes of text keys",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header")
    add(
        "--width",
        type=int,
        metavar="N",
        help="values per word vector; needed if words end in a number",
    )

    deltas = parser.add_argument_group("deltas", "OUT is then a model's or a version's folder.")
    add = deltas.add_mutually_exclusive_group().add_argument
    add("--delta", action="store_true", help="write a delta that sets SOURCE's rows, by id or key")
    add("--difference", action="store_true", help="write a delta that makes the model equal SOURCE")
    add = deltas.add_argument
    add(
        "--erase",
        action="append",
        type=_erasure,
        metavar="TABLE=FILE",
        help="with --delta: erase these ids or keys, one a line or in .npy; needs no SOURCE",
    )
    add("--base", metavar="MODEL", help="the model as it is served (default: OUT and its deltas)")
    add("--number", type=int, metavar="N", help="the delta's number (default: the next)")
    add("--fingerprint", metavar="HEX", help="apply only to the version with this fingerprint")
    add(
        "--any-version",
        action="store_true",
        help="allow an OUT that is neither the highest nor the current version",
    )
    return parser


def _parse(parser: _Parser, arguments: Sequence[str]) -> dict[str, Any]:
    """Parses the tables' flags one by one: argparse's time is quadratic in their number."""
    table_parser = _Parser(prog=parser.prog, argument_default=argparse.SUPPRESS, add_help=False)
    _add_table_flags(table_parser)
    table_flags = [flag(option) for option in ["table", "rename", *_PER_TABLE]]
    lists: dict[str, list[object]] = {}
    others, words = [], iter(arguments)
    for word in words:
        name, has_value, _ = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif name.startswith("--") and any(known.startswith(name) for known in table_flags):
            parsed = table_parser.parse_args([word, *islice(words, 0 if has_value else 1)])
            for option, values in vars(parsed).items():
                lists.setdefault(option, []).extend(values)
        else:
            others.append(word)
    return vars(parser.parse_args(others)) | lists


def _job(parser: _Parser, options: dict[str, Any]) -> Callable[..., object]:
    """Returns the export function to call, and leaves only its arguments in `options`."""
    is_delta, is_difference = options.pop("delta", False), options.pop("difference", False)
    if erasures := options.get("erase"):
        if not is_delta:
            parser.error("--erase needs --delta")
        options["erase"] = dict(erasures)
        if len(options["erase"]) < len(erasures):
            parser.error("--erase names a table twice; join the files")
    elif options["source"] is None:
        parser.error("the following arguments are required: SOURCE")
    if options.get("dry_run"):
        if is_delta or is_difference:
            parser.error("--dry-run shows how SOURCE is read; leave out --delta and --difference")
        options.setdefault("output", "")
    elif "output" not in options:
        parser.error("the following arguments are required: -o/--output")
    if is_delta or is_difference:
        if "accept_changes" in options:
            parser.error("--accept-changes is for a new version, not a delta")
        return export_delta if is_delta else export_difference
    for option in sorted(options.keys() & {"base", "number", "fingerprint", "any_version"}):
        parser.error(f"{flag(option)} needs --delta or --difference")
    return export


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = _parse(parser, sys.argv[1:] if arguments is None else arguments)
    job = _job(parser, options)
    for option in options.keys() & {"rename", *_PER_TABLE}:
        values: dict[str, object] = {}
        for pattern, value in options[option]:
            values.pop(pattern, None)  # A repeated pattern takes its last place in the order.
            values[pattern] = value
        options[option] = values

    # SIGTERM must unwind as Ctrl-C does, to remove the unfinished file.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Library warnings are meant for programmers.
            job(**options)
    except (ExportError, KeyboardInterrupt) as error:
        print(f"embag-export: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
