import pytest

from contrada.errors import FileError
from contrada.files.yaml_document import YamlDocument


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
        return YamlDocument(tmp_path / "a.yaml")

    return load


def test_scalars_stay_text(load):
    document = load("a: [NO, 010, 1.10, 8080:22, 'null']\nb:\n")
    assert document.data == {"a": ["NO", "010", "1.10", "8080:22", "null"], "b": None}


def test_own_keys_beat_merged_ones_and_keep_their_lines(load):
    document = load("base: &base\n  x: 1\n  y: 2\nmine:\n  <<: *base\n  y: 3\n")
    document.raise_mistakes()
    assert document.data["mine"] == {"x": "1", "y": "3"}
    assert [document.line(("mine", key)) for key in ("x", "y", "absent")] == [2, 6, 4]


def test_a_repeated_key_is_a_mistake(load):
    with pytest.raises(FileError, match=r"a.yaml:3: a.x: given twice, first on line 2"):
        load("a:\n  x: 1\n  x: 2\n").raise_mistakes()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('a: "C:\\Users"\n', "in a path, write /"),
        ("a: kind = 'x: y'\n", "put double quotes around the whole value"),
        ("```yaml\na: 1\n```\n", ":1: .*remove the ``` lines"),
        ("a: 1 # note\u2028b: 2\n", ":1: remove the control character here, U.2028"),
        ('a: 1\nb: "\\UFFFFFFFF"\n', ":2: not valid YAML: .*out of range"),
        ("a: &a [*a]", "contains itself"),
        ("a:\n\tb: 1\n", ":2: not valid YAML.*not tabs"),
        ("a: {b: ${PORT}}\n", "quote the variable"),
        ("a: [::1]:7470\n", "quote an IPv6 address"),
        ("a: 1\n---\nb: 2\n", ":3: another document starts here"),
        ("a: 1\nb: \x07\n", ":2: remove the control character"),
    ],
)
def test_what_cannot_be_read_says_why(load, text, complaint):
    with pytest.raises(FileError, match=complaint):
        load(text)
