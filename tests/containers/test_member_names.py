"""Each path identifies one member, and has a bounded length."""

import pytest
from builders import create_file, make_tar, make_zip
from hypothesis import given
from hypothesis import strategies as st
from listing import HOST_PROGRAM, PAYLOAD, list_samples

from malsight.containers.member_names import MAX_PATH_LENGTH, NameTable
from malsight.samples import Entry, SampleReader

COLLIDING_MEMBERS = [("a.zip", make_zip({"p.exe": PAYLOAD})), ("a.zip!p.exe", HOST_PROGRAM)]


@pytest.mark.parametrize("build", [make_zip, make_tar])
@pytest.mark.parametrize("members", [COLLIDING_MEMBERS, COLLIDING_MEMBERS[::-1]])
def test_name_with_a_separator_has_its_own_path(build, members, tmp_path):
    path = create_file(tmp_path / "outer", build(dict(members)))
    results = list(SampleReader().extract_samples(Entry(str(path))))
    assert {bytes(result.sample.data) for result in results} == {HOST_PROGRAM, PAYLOAD}
    for result in results:
        assert SampleReader().read(Entry(result.path)).data == result.sample.data


def test_separator_is_not_escaped_without_a_collision():
    assert list(list_samples(make_zip({"gen!E/a": HOST_PROGRAM, "gen!E/b": PAYLOAD}))) == [
        "a!gen!E/a",
        "a!gen!E/b",
    ]


@given(st.lists(st.lists(st.sampled_from(["a", "!", " (2)", "%21"]), max_size=12).map("".join)))
def test_no_name_is_a_path_prefix_of_another(stored_names):
    table = NameTable()
    names = [table.assign_name(name, 0, "aa".__eq__) for name in stored_names] + ["aa"]
    assert len(set(names)) == len(names)
    assert not any(name.startswith(f"{other}!") for name in names[:-1] for other in names)


def test_long_name_is_shortened_and_still_leads_to_its_member(tmp_path):
    members = {
        "n" * 30_000 + middle + "n" * 30_000 + ".exe": data
        for middle, data in [("g", HOST_PROGRAM), ("x", PAYLOAD)]
    }
    path = str(create_file(tmp_path / "a", make_zip(members)))
    first, second = SampleReader().extract_samples(Entry(path))
    assert len(first.path) - len(path) <= MAX_PATH_LENGTH
    assert first.path.endswith("n.exe")
    assert SampleReader().read(Entry(second.path)).data == PAYLOAD


def test_path_limit_spans_nested_archives():
    data = PAYLOAD
    for _ in range(4):
        data = make_zip({"n" * 1000: data})
    ((path, content),) = list_samples(data).items()
    assert content == PAYLOAD
    assert len(path) <= MAX_PATH_LENGTH + 3 * 65
