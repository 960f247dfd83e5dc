"""CSV and its relatives, JSON lines, and text that only looks like word vectors."""

import codecs

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

ROWS = [[0.5, -1.25, 2.0], [1.5, 0.25, -4.5]]
WORDS, IDS = ["tea", "jam"], [7, 3]


def lines(header, row, separator, keys):
    """`row` has K for the key and V for the values."""
    texts = [separator.join(map(str, values)) for values in ROWS]
    body = [
        row.replace("V", t).replace("K", str(k)) for k, t in zip(keys or "ab", texts, strict=True)
    ]
    return "\n".join([header] * bool(header) + body) + "\n"


LAYOUTS = [
    # A column for each dimension.
    ("sku,e_1,e_2,e_3", "K,V", ",", IDS),
    ("d0;d1;d2;title", "V;K", ";", WORDS),
    ("term|red|green|blue", "K|V", "|", WORDS),
    ("id,v[0],v[1],v[2],norm", "K,V,0.75", ",", IDS),
    ("_c0,_c1,_c2,_c3", "K,V", ",", IDS),
    ("0,1,2,3", "K,V", ",", WORDS),
    ("0,1,2,movieId", "V,K", ",", IDS),
    ("id,0,1,2", "K.0,V", ",", IDS),
    ("id, x, y, z", "K, V", ", ", IDS),
    ("word,a,b,c,", "K,V,", ",", WORDS),
    ("", "K;V", ";", IDS),
    ("", "V,K", ",", WORDS),
    ("", "V\tK", "\t", WORDS),
    ("", '"K", V', ", ", WORDS),
    ("", 'V, "K"', ", ", WORDS),
    # Header rows that would pass for a word and its vector.
    (",0,1,2", "K,V", ",", WORDS),
    ("\t0\t1\t2", "K\tV", "\t", WORDS),
    ("title\t0\t1\t2", "K\tV", "\t", WORDS),
    ("item 1 2 3", "K V", " ", IDS),
    ("word x y z", "K V", " ", WORDS),
    ('"V1" "V2" "V3"', '"K" V', " ", WORDS),
    ('"","V1","V2","V3"', '"K",V', ",", WORDS),
    # Word vectors.
    ("", '"K" V', " ", WORDS),
    ("2 3", '"K" V', " ", WORDS),
    ("", '"K"\tV', "\t", ["new york", "route 66"]),
    ("", '"K" V', " ", ["route 66", "new york"]),
    ("", "K\tV", "\t", ["area 51", "jam"]),
    ("", "K\tV", "\t", ["Smith, J", "Doe, J"]),
    ("", "K V", "\t", WORDS),
    ("", "K V", " ", ["7", "3"]),
    ("", "K V", " ", ['"tea"', "jam"]),
    ("", "K V", " ", ["u|1", "u|2"]),
    ("", "K V", " ", ["1,000", ","]),
    ("", "K V", " ", [";", "{"]),
    # Bare matrices.
    ("", "V", " ", None),
    ("", "  V", "   ", None),
    ("", "V", ",", None),
    ("0,1,2", "V", ",", None),
    ("# x y z", "V", " ", None),
    ("", "[V]", ", ", None),
    # A list in a cell.
    ("v,id", '"[V]",K', ",", IDS),
    ("id,v", "K,[V]", " ", IDS),
    ("id,v", "K,[V]", ", ", IDS),
    ("id,v", 'K,"[V]"', "\n ", WORDS),
    ("id,v", 'K,"{V}"', ",", IDS),
    ("id,v", 'K,"(V)"', ", ", IDS),
    ("id,v", "K,\"tensor([[V]], device='cuda:0')\"", ", ", IDS),
    ("id,v", 'K,"array([V], dtype=float32)"', ", ", IDS),
    ("id,v", 'K,"[np.float32(V)]"', "), np.float32(", IDS),
    ("id,v", "K,V", ";", IDS),
    ("", "K,V", "|", WORDS),
    ("", "K,V", " ", WORDS),
    ("", "K V", ",", WORDS),
    ("", '"[V]" K', " ", IDS),
    ("", "K\tV", ", ", WORDS),
    ("", "[V]\tK", ", ", IDS),
    ("", "K;V", ",", IDS),
    ("", "K\tV", ",", IDS),
    ("", "K [V]", ", ", WORDS),
    # What looks like a number or a null, and is a key.
    ("id,x,y,z", "K,V", ",", ["007", "7"]),
    ("id,x,y,z", "K,V", ",", ["NA", "null"]),
    ("id,x,y,z", "K,V", ",", [" cat", "cat"]),
    ("id,x,y,z", "K,V", ",", [2**63 - 1, -(2**63)]),
    ("id\tx\ty\tz", "K\tV", "\t", ['"', '"a']),
    # JSON lines.
    ("", '{"v": [V], "sku": K}', ",", IDS),
    ("", '{"day": "K", "v": [[V]], "meta": {"a": 1}}', ",", ["2026-01-01", "2026-01-02"]),
    ("", '{"id": K, "v": {"type": 1, "values": [V]}}', ",", IDS),
    ("", '{"id": "K", "v": "[V]"}', ",", ["7", "3"]),
]
FORMS = [
    str.encode,
    lambda text: codecs.BOM_UTF8 + ("\n" + text + " \n\n").replace("\n", "\r\n").encode(),
    lambda text: text.encode("utf-16"),
    lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
]


@pytest.mark.parametrize(("header", "row", "separator", "keys"), LAYOUTS)
def test_a_layout_has_one_reading_however_it_was_saved(
    exported, file, header, row, separator, keys
):
    for form in FORMS:
        result = exported(file(form(lines(header, row, separator, keys))))
        assert_array_equal(result["t"], np.float32(ROWS), strict=True)
        assert result.has_keys("t", keys)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id;x;y;z\n7;0,5;-1,25;2\n3;1,5;0,25;-4,5\n", IDS),
        ("tea 0,5 -1,25 2,0\njam 1,5 0,25 -4,5\n", WORDS),
        (",id,x,y,z\n0,7,0.5,-1.25,2\n1,3,1.5,0.25,-4.5\n", IDS),
        ("id,d2,d0,d1\n7,2,0.5,-1.25\n,,,\n3,-4.5,1.5,0.25\n,,,\n", IDS),
        ("0.5,-1.25,2\n1.5,0.25,-4.5\n,,\n", None),
        ('tea 0.5 -1.25 2\n"a ""b""" 1.5 0.25 -4.5\n', ["tea", 'a "b"']),
        ('{"id": 7, "x": 0.5, "y": -1.25, "z": 2}\n{"z": -4.5, "y": 0.25, "x": 1.5, "id": 3}', IDS),
    ],
)
def test_rows_that_differ_in_form_are_read(exported, file, text, keys):
    result = exported(file(text))
    assert_array_equal(result["t"], ROWS)
    assert result.has_keys("t", keys)


@pytest.mark.parametrize(
    ("text", "phrase", "options", "keys", "first_row"),
    [
        ("a 0 1 2\nb 3 4 5\n", "--no-header", {"header": False}, ["a", "b"], [0, 1, 2]),
        ("a,0,1,2\nb,3,4,5\n", "--header", {"header": True}, ["b"], [3, 4, 5]),
        (
            "w\t10\t20\t30\nb\t.5\t.5\t.5\n",
            "--header",
            {"header": True, "vector_column": "*"},
            ["b"],
            [0.5] * 3,
        ),
        ("12 -5 7\n3 4 1\n", "matrix", {"key_column": ""}, None, [12, -5, 7]),
        ("12 -5 7\n3 4 1\n", "--key-column", {"key_column": "1"}, [12, 3], [-5, 7]),
        ("12 -5 7\n3 4 1\n", "matrix", {"width": 2}, ["12", "3"], [-5, 7]),
        ("7.0e+00 0.5 0.25\n3.0e+00 1.5 2.5\n", "matrix", {"key_column": "1"}, IDS, [0.5, 0.25]),
        ("0.5,0.25,7\n1.5,2.5,3\n", '"3"', {"key_column": "3"}, IDS, [0.5, 0.25]),
        (
            "0,7,0.5,0.25\n1,3,1.5,2.5\n",
            "--vector-column",
            {"key_column": "2", "vector_column": "3-4"},
            IDS,
            [0.5, 0.25],
        ),
        (
            "7\ttea\t0.5\t0.25\n3\tjam\t1.5\t2.5\n",
            '"1" may hold keys',
            {"key_column": "1"},
            IDS,
            [0.5, 0.25],
        ),
        (
            "7 tea 0.5 0.25\n3 jam 1.5 2.5\n",
            '"1" may hold keys',
            {"key_column": "2", "vector_column": "3,4"},
            WORDS,
            [0.5, 0.25],
        ),
        ("id,x,y,score\n7,0.5,1.5,0.1\n", '"score"', {"vector_column": "x,y"}, [7], [0.5, 1.5]),
        (
            "id,a0,a1,b0,b1\n7,.5,1.5,.1,.2\n",
            '"a*", "b*"',
            {"vector_column": "a*"},
            [7],
            [0.5, 1.5],
        ),
        ("id,d0,d2\n7,0.5,1.5\n", "gap", {"vector_column": "d*"}, [7], [0.5, 1.5]),
        ("id,title,x,y\n7,tea,.5,1.5\n", '"id", "title"', {"key_column": "id"}, [7], [0.5, 1.5]),
        ("a 1 .5 .5\nb 2 .5 .5\n", "--width 2 or", {"width": 2}, ["a 1", "b 2"], [0.5, 0.5]),
        ("1,2\n.5,.5\n", "--header", {"header": True}, None, [0.5, 0.5]),
        ("a 1\t2\t3\nb 1.5\t2\t3\n", "--width 2 or --width 3", {"width": 3}, ["a", "b"], [1, 2, 3]),
    ],
)
def test_two_readings_are_refused_until_a_flag_decides(
    exported, refusal, file, text, phrase, options, keys, first_row
):
    assert phrase in refusal(file(text))
    result = exported(file(text), **options)
    assert result["t"][0].tolist() == first_row
    assert result.has_keys("t", keys)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("id,x,y\n", 'its first line "id,x,y"'),
        ("Vectors\n\nid,x,y\na,.5,.5\nb,.5,.5\n", "remove any title"),
        ("word 0.0 1.0\na .5 .5\nb .5 .5\n", "pass --header or --no-header"),
        ("id,x,y\na,.5,.5\nb,.5\nc,.5,.5\n", '"b,.5" has 2 cells'),
        ("id,x,y\na,.5,.5\nb,.5,n/a\nc,.5,.5\n", 'line 3 has "n/a" in the column "y"'),
        ("id,x,y\na,.5,.5\nb,.5,n/a\n", '"n/a"'),
        ("id x y\na .5 .5\nb .5 NA\nc .5 .5\n", 'line 3 has "NA" in the column "y"'),
        ("a,NA,NA\nb,.5,.5\nc,.5,.5\nd,.5,.5\n", 'line 1 has "NA"'),
        ("id,x,y\na,.5,.5\nb,.5,\n", 'row 1 (key "b") has a null in the column "y"'),
        ("id,x,y\na,.5,.5\n,.5,.5\n", 'row 1 has a null in the column "id"'),
        (".5,.5\n,\n.5,.5\n", "row 1 has a null"),
        ("id,x,y\na,.5,1e39\n", "too large for float32"),
        ("id,x,y\n1,.5,.5\nNULL,.5,.5\n3,.5,.5\n", 'the key "NULL" among integers'),
        ("n/a\t.5\t.5\n.5\t.5\t.5\n.5\t.5\t.5\n", '"n/a" in the column "1"'),
        ("id,d0,d1\na,.5,(.5)\nb,.5,(.5)\n", '"(.5)"'),
        ('{"id": 1, "v": [0.5]}\n{"id": 2, "v": [NaN]}', "line 2: JSON has no NaN"),
        ("a 0.5, 1.5, 2.5\n", "but not after its keys"),
        ("'a' .5 .5\n'b' .5 .5\n", "every word has quotes"),
        ("0\t0\t0\n0\t.5\t.5\n1\t.5\t.5\n", "part of a matrix"),
        ('["a", [0.5]]\n["b", [0.5]]\n', "not an object"),
        ('{"id": 1, "tags": [1], "data": {"n": 1, "v": [0.5]}}', 'inside the records of "data"'),
        ("id,x,x\na,.5,.5\n", 'two columns have the name "x"'),
        ("id,x,y\n1.23457E+11,.5,.5\n", "last digits are lost"),
        ("id,x,y\n9007199254740993.0,.5,.5\n", "too large to be exact"),
        ("id,x,y\ncafé,.5,.5\n".encode("cp1252"), "not UTF-8"),
        ('id,x,y\n"a,.5,.5\n"b,.5,.5\nc,.5,.5\n', "runs on into the next rows"),
        ("id,x,y\na,.5,1\nb,.5,2.5\nTotal,1,3.5\n", "the total of the others"),
        ("id,v\na,[0.5 0.5 ... 0.5]\n", "abbreviated the array"),
        ('id,v\na,"[.5,.5]"\nb,"[.5]"\n', 'row 1 (key "b") has 1 values, but row 0 has 2'),
        ('[{"id": 1, "v": [0.5]}]', "jq -c"),
        ('[\n  {\n    "id": 1', "jq -c"),
        ("[[0.5, 1], [2, 3]]", "jq -c"),
        ('{"tea": [0.5, 1], "jam": [2, 3]}', "jq -c"),
        ('{"id": 1, "v": [0.5]}\n{"id": 2, "v": [0.', "line 2 is not JSON"),
        ('{"id": 1, "v": [0.5]}\n{"id": "a", "v": [0.5]}', "line 1"),
        ('{"id": 1, "v": [0.5]}\n{"id": 2}', "row 1 (key 2) has a null"),
    ],
)
def test_bad_text_is_refused_by_its_cause(refusal, file, text, phrase):
    assert phrase in refusal(file(text))


def test_the_width_does_not_turn_a_header_or_commas_into_words(exported, refusal, file):
    assert exported(file(lines(" 0 1 2", "K V", " ", WORDS)), width=3).has_keys("t", WORDS)
    assert "its columns give 3" in refusal(file(lines("", "K, V", ", ", WORDS)), width=1)


def test_all_rows_decide_the_keys_type_and_not_only_the_first(exported, file):
    keys = [*map(str, range(3000)), "x"]
    assert exported(file("id,x,y\n" + "".join(f"{k},1,.5\n" for k in keys))).has_keys("t", keys)
    assert exported(file("id,x,y\n7,1,.5\n"), key_type="text").has_keys("t", ["7"])
    assert exported(file("id,x,y\n007,1,.5\n"), key_type="int").has_keys("t", [7])


def test_text_keeps_its_digits_when_float64_is_asked_for(exported, file):
    assert exported(file("a,0.1,0.2\n"), dtype="float64")["t"].tolist() == [[0.1, 0.2]]


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd", "lz4"])
def test_compressed_words_and_matrices_are_read(exported, tmp_path, codec):
    with pa.output_stream(tmp_path / "t", codec) as stream:
        stream.write(lines("", "K V", " ", WORDS).encode())
    assert exported(tmp_path / "t").has_keys("t", WORDS)
    with pa.output_stream(tmp_path / "t", codec) as stream:
        np.save(stream, np.asfortranarray(ROWS))
    assert exported(tmp_path / "t")["t"].tolist() == ROWS


@pytest.mark.parametrize("header", ["id,x,y\n", ""])
def test_later_parts_may_repeat_the_header_row(exported, refusal, file, tmp_path, header):
    file("id,x,y\n", "t/part-0.csv")
    file("id,x,y\n7,.5,.5\n", "t/part-2.csv")
    file(f"{header}3,1,2\n", "t/part-10.csv")
    file("", "t/part-11.csv")
    file("Vectors, 2026", "t/README.md")
    result = exported(tmp_path / "t")
    assert result.has_keys("t", IDS)
    assert result["t"].tolist() == [[0.5, 0.5], [1, 2]]
    file("id,x,z\n5,.5,.5\n", "t/part-12.csv")
    assert '"part-12.csv" differs in the column "y"' in refusal(tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "text", "options", "keys"),
    [
        ("k.txt", "new york\r\na,b\r\n", {}, ["new york", "a,b"]),
        ("k.txt", "7\n3", {}, IDS),
        ("k.txt", "7\n3", {"key_type": "text"}, ["7", "3"]),
        ("k.tsv", "word\ntea\njam\n", {}, WORDS),
        ("k.tsv", "Word\tCount\ntea\t9\njam\t4\n", {"key_column": "Word"}, WORDS),
        ("k.csv", ",item\n0,7\n1,3\n", {}, IDS),
        ("k.json", '{"jam": 1,\n"tea": 0}', {}, WORDS),
        ("k.json", "[7, 3]", {}, IDS),
        ("k.jsonl", '{"id": 7}\n{"id": 3}', {}, IDS),
    ],
)
def test_keys_come_from_a_file_beside_the_matrix(exported, file, name, text, options, keys):
    for source in [np.array(ROWS), file(lines("", "V", "\t", None), "model")]:
        result = exported(source, keys_file=file(text, name), **options)
        assert result["model"].tolist() == ROWS
        assert result.has_keys("model", keys)


def test_a_file_of_keys_must_fit_its_one_matrix(exported, refusal, file, tmp_path):
    rows = np.array(ROWS)
    assert "3 keys, but the matrix has 2 rows" in refusal(rows, keys_file=file("a\nb\nc\n"))
    assert "choose --key-column" in refusal(rows, keys_file=file("a\t5\nb\t7\n"))
    assert "choose --table" in refusal({"a": rows, "b": rows}, keys_file=file("a\nb\n"))
    assert "may hold keys" in refusal(
        file(lines("", "K,V", ",", IDS), "m"), keys_file=file("a\nb\n")
    )
    for keys in [IDS, WORDS]:
        np.save(tmp_path / "k.npy", keys)
        assert exported(rows, keys_file=tmp_path / "k.npy").has_keys("model", keys)


@pytest.mark.parametrize("text", ["a .5\nb 1.5\na 2.5\nc 3.5", "a,[.5]\nb,[1.5]\na,[2.5]\nc,[3.5]"])
def test_a_repeated_key_keeps_the_row_that_is_asked_for(exported, refusal, file, text):
    assert "--on-duplicate first or last" in refusal(file(text))
    for keep, keys, values in [("first", "abc", [0.5, 1.5, 3.5]), ("last", "bac", [1.5, 2.5, 3.5])]:
        result = exported(file(text), on_duplicate=keep)
        assert result.has_keys("t", list(keys))
        assert result["t"][:, 0].tolist() == values
        assert "leaves out 1" in str(result.report)
