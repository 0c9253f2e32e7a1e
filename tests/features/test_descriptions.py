import math
import re

import pytest

from malsight.features import EXTRACTORS, FeatureSet

FEATURE_SET = FeatureSet({name.partition(":")[0]: name for name in EXTRACTORS}.values())
FEATURES = dict(zip(FEATURE_SET.names, FEATURE_SET.features, strict=True))
# The value of each is an identifier or a position, so no noun agrees with it.
UNCOUNTED = re.compile(r".*(_version|subsystem|_place|pe_offset)$|header_fields\.")
# The value of each is a header field or a signed sum.
UNCOUNTED_EMBER = re.compile(r"ember\.(header\.|(sections|exports|rich)\.\w+_\d+$|signature\.time)")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("imports.inject", 1, "imports 1 function that writes into other processes"),
        ("imports.inject", 3, "imports 3 functions that write into other processes"),
        ("imports.libraries", 1, "imports from 1 library"),
        ("imports.modern_runtime", 1, "imports 1 function that a newer C runtime needs"),
        ("imports.drop_files", 1, "imports 1 function that copies, hides or deletes files"),
        ("hashed_imports.7", 1, "imports 1 function whose name hashes to 7"),
        ("resources.original_name", 1, "states an original name of 1 character"),
        ("resources.internal_name", 12, "states an internal name of 12 characters"),
        ("resources.company", 0, "states no company"),
        ("sections.shared", 1, "has 1 section that is shared between processes"),
        ("header.image_base", 0x400000, "prefers to load at the address 0x400000"),
        ("header.dll", 0, "is a DLL: no"),
        (
            "texture.code_packed",
            0.0001,
            "under 0.1% of the bytes of its code look packed or encrypted",
        ),
        ("dotnet.types", math.nan, "has N .NET types: not applicable"),
    ],
)
def test_a_value_is_described(name, value, expected):
    assert FEATURES[name].describe_value(value) == expected


@pytest.mark.parametrize("value", [0, 1, 2, math.nan])
def test_every_description_is_well_formed(value):
    for feature in FEATURES.values():
        text = feature.describe_value(value)
        assert len(text) > 7
        assert not re.search(r"[{}|]|  ", text), text
        assert not re.search(r"\ba [aeio]|\ban [^aeiouAEIOU]", text), text


def test_every_count_has_a_singular_form():
    for name, feature in FEATURES.items():
        is_counted = not UNCOUNTED.match(name) and not UNCOUNTED_EMBER.match(name)
        if feature.format_value(1) == "1" and is_counted:
            singular = feature.describe_value(1)
            assert singular.replace("1", "2") != feature.describe_value(2).replace("1", "2"), name
