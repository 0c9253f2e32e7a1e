"""Parameters in messages follow the interface, and users' text is never rewritten."""

import pickle

import pytest

import malsight
from malsight.errors import DataError, Parameter, format_error


def test_a_path_that_contains_an_option_is_not_rewritten():
    path = "/data/run --quick copy/a.exe"
    with pytest.raises(malsight.MalsightError) as raised:
        malsight.Scanner(deny=path)
    assert path in str(raised.value)


def test_a_quoted_parameter_survives_pickling_in_both_styles():
    quoted = DataError("give ", Parameter("input", "picture"))
    error = pickle.loads(pickle.dumps(DataError("a --jobs 2.png: ", quoted)))
    assert str(error) == "a --jobs 2.png: give input='picture'"
    assert format_error(error) == "a --jobs 2.png: give --input picture"


@pytest.mark.parametrize("name", ["timeout", "request_timeout", "jobs"])
def test_python_errors_name_keywords(name):
    with pytest.raises(malsight.MalsightError, match=f"^{name} must be"):
        malsight.Scanner(**{name: 0})
