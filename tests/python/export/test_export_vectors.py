"""word2vec, GloVe and fastText files."""

import codecs
import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

ROWS = np.array([[0.5, -1, 2e-3], [3, 4.25, -0.0], [1e10, 7, 8]], np.float32)
WORDS = [b"cat", "café".encode(), b"2024"]


def text(words=WORDS, header=True, newline=b"\n", separator=b" "):
    lines = [
        separator.join([w, *(b"%.9g" % v for v in row)]) for w, row in zip(words, ROWS, strict=True)
    ]
    return newline.join([b"3 3"] * header + lines) + newline


def binary(words=WORDS, end=b"\n"):
    records = zip(words, ROWS, strict=True)
    return b"3 3\n" + b"".join(word + b" " + row.tobytes() + end for word, row in records)


FORMS = {
    "plain": lambda data: data,
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\n"),
    "trailing spaces": lambda data: data.replace(b"\n", b" \t \n"),
    "wide gaps": lambda data: data.replace(b" ", b"  "),
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "no last newline": lambda data: data.rstrip(),
    "gzip": gzip.compress,
}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_text_reads_the_same_however_it_was_saved(exported, file, form, header):
    result = exported(file(FORMS[form](text(header=header))))
    assert_array_equal(result["t"], ROWS, strict=True)
    assert result.has_words("t", WORDS)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "words",
    [
        [b"new york", b". . .", b"at  name@host"],
        [b"\xff\xfd", b"caf\xe9", b"\xc3"],
        ["a\u00a0b".encode(), "\u0085".encode(), "\u2028".encode()],
        [b"nan", b" ", b" cat"],
        [b"\x01", b"a\x00", b'"'],
    ],
)
def test_a_word_is_its_raw_bytes(exported, file, words, header):
    result = exported(file(text(words, header)))
    assert_array_equal(result["t"], ROWS)
    assert result.has_words("t", words)


@pytest.mark.parametrize("data", [binary(), binary(end=b""), gzip.compress(binary(), mtime=0)])
def test_binary_reads_with_or_without_newlines(exported, file, data):
    result = exported(file(data))
    assert_array_equal(result["t"], ROWS, strict=True)
    assert result.has_words("t", WORDS)


@pytest.mark.parametrize("width", [1, 2, 5, 300])
def test_random_binary_is_never_taken_for_text(exported, file, width):
    random = np.random.default_rng(width)
    for _ in range(20):
        rows = random.normal(size=(20, width)).astype(np.float32)
        records = [b"w%d %b\n" % (i, row.tobytes()) for i, row in enumerate(rows)]
        assert_array_equal(exported(file(b"20 %d\n" % width + b"".join(records)))["t"], rows)


def test_a_word_that_ends_in_a_number_needs_the_width_or_a_tab(exported, refusal, file):
    words = [b"cat", b"route 66", b"x"]
    assert 'if its word is "route 66", pass --width 3' in refusal(file(text(words)))
    assert exported(file(text(words)), width=3).has_words("t", words)
    assert exported(file(text(words, separator=b"\t"))).has_words("t", words)
    assert exported(file(b"route 66\t1 2\nb\t3 4")).has_words("t", [b"route 66", b"b"])
    assert exported(file(b"0.5 1 2"), width=2).has_words("t", [b"0.5"])
    assert exported(file(b"7 5\n8 6"), width=1).has_words("t", [b"7", b"8"])


def test_words_can_be_read_as_integer_ids(exported, refusal, file):
    result = exported(file(text([b"7", b"-1", b"%d" % (2**64 - 2)])), key_type="int")
    assert result["t.keys"].tolist() == [7, -1, -2]
    assert result.metadata["t.key_type"] == "int"
    assert 'line 2: the key "cat" is not' in refusal(file(text()), key_type="int")


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "it is empty"),
        (b"\n\n", "in no format"),
        (b"<!DOCTYPE html>\n", "in no format"),
        (b"3 2\na 1 2\nb 3 4\n", "cut short: the header promises 3 vectors, but it has 2"),
        (b"1 2\na 1 2\nb 3 4\n", "promises 1 vectors, but it has 2"),
        (b"99999999999999999 2\n", "cut short"),
        (b"1 99999999999\na 1\n", "99999999999 values"),
        (b"2 2\na 1\n\xff 3 4\n", "line 2 has 1 values, but the header says 2"),
        (b"a 1 2\n\nb 3\n", "line 3 has 1 values, but the first has 2"),
        (b"a 1 2\nb 3 4 5\n", "line 2 has 3 values"),
        (b"a\t1\t2\nb\t3\t4\t5\n", "line 2 has 3 values"),
        (b"a\t1 2\nb\t3 4 5\n", "line 2 has 3 values"),
        (b"a 1 2\nnew york 3\n", 'line 2 has "york"'),
        (b"a 1 2\nb 3 4,5\n", 'line 2 has "4,5"'),
        (b"a 1,5 2\nb 3,5 4\n", '"1,5"'),
        (b"a 1 2\nb 3 1e39\n", "line 2 has a value too large"),
        (b"a 1\nb 2\n\na 3\n", 'line 1 (key "a") and line 4 (key "a") have the same key'),
        (binary([b"new york", b"b", b"c"]), "damaged at or before vector 2; if an earlier"),
        (binary()[:-3], "cut short or damaged in vector 3"),
        (binary()[:-18], "promises 3 vectors, but it has 2"),
        (binary([b"a", b"b", b"b"]), 'vector 2 (key "b") and vector 3 (key "b")'),
        (gzip.compress(text(), mtime=0)[:-10], "Truncated"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_or_key(refusal, file, data, phrase):
    assert phrase in refusal(file(data))


def test_a_file_cut_inside_its_last_number_is_refused_or_doubted(exported, refusal, file):
    rows = np.random.default_rng(0).normal(size=(9, 2))
    data = b"".join(b"w%d %f %f\n" % (i, *row) for i, row in enumerate(rows))
    for cut in range(2, 9):
        assert "it is cut short: line 9 ends in" in refusal(file(data[:-cut]))
    for whole in [data, data[:-1], data[:-3] + b"\n", text()]:
        assert "newline" not in str(exported(file(whole)).report)
    # Where numbers differ in length, nothing can tell.
    assert 'line 2 ends in "0.2" with no newline' in str(exported(file(b"a 1.25\nb 0.2")).report)


def test_words_whose_hashes_collide_are_both_named(refusal, file, monkeypatch):
    monkeypatch.setattr("embag.export.key_text.xxh3_64_intdigest", len)  # No real pair is at hand.
    message = refusal(file(b"cat 1\nbird 2\ndog 3\n"))
    assert 'line 1 (key "cat") and line 3 (key "dog") have keys whose hashes collide' in message


def fasttext_model(words, matrix, shortest, longest, quantised=False):
    buckets, width = len(matrix) - len(words), matrix.shape[1]
    data = struct.pack("<2i", 793712314, 12)
    data += struct.pack("<12id", width, 5, 5, 1, 5, 1, 2, 2, buckets, shortest, longest, 100, 1e-4)
    data += struct.pack("<3i2q", len(words), len(words), 0, 100, -1)
    data += b"".join(word + b"\0" + struct.pack("<qb", 1, 0) for word in words)
    return data + struct.pack("<?2q", quantised, *matrix.shape) + matrix.tobytes()


def test_a_fasttext_word_is_the_mean_of_its_row_and_its_ngrams(exported, refusal, file):
    # The rows that fastText's get_subwords gives for 3 words, 97 buckets and 2- to 3-grams.
    subwords = {
        b"cat": [0, 12, 73, 25, 77, 22, 75, 34],
        b"n\xc3\xa9": [1, 67, 22, 63, 55, 27],
        b"</s>": [2],
    }
    matrix = np.eye(100, dtype=np.float32)
    result = exported(file(data := fasttext_model(list(subwords), matrix, 2, 3)))
    assert result.has_words("t", subwords)
    expected = [matrix[rows].mean(axis=0) for rows in subwords.values()]
    np.testing.assert_allclose(result["t"], expected, rtol=1e-6)
    for size in [20, 95, len(data) - 1]:
        assert "cut short" in refusal(file(data[:size]))
    assert ".ftz" in refusal(file(fasttext_model(list(subwords), matrix, 2, 3, quantised=True)))
