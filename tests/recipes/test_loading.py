import pytest
from builders import create_file

from malsight.errors import RecipeError
from malsight.recipes import list_builtin_recipes, load_recipe, read_recipe_text


@pytest.mark.parametrize("name", list_builtin_recipes())
def test_builtin_recipe_loads_and_has_quick_settings(name):
    assert load_recipe(name).name == name
    assert load_recipe(name, quick=True) != load_recipe(name)


def test_settings_override_quick_and_accept_short_keys_and_unquoted_text():
    settings = {"epochs": "2", "encoder.name": "timm:resnet18", "pretrained": "false", "name": "7"}
    recipe = load_recipe("grayscale", settings, quick=True)
    assert recipe.training.epochs == 2
    assert recipe.renderer.size == 96
    assert recipe.name == "7"
    assert recipe.encoder.name == "timm:resnet18"
    assert recipe.encoder.pretrained is False


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("training.epoch", "3", "nearest is 'training.epochs'"),
        ("learnig_rate", "3", "nearest is 'training.learning_rate'"),
        ("training.epochs", "0", "training.epochs: Expected `int` >= 1"),
        ("training.epochs", "many", "training.epochs"),
        ("training.learning_rate", "nan", "training.learning_rate"),
        ("renderer.resample", "soft", "one of bicubic, bilinear, lanczos, nearest"),
        ("renderer.kind", "oil", "renderer.kind must be one of"),
        ("encoder.name", "vgg61", "nearest is 'vgg16'"),
        ("kind", "dense", "could be"),
    ],
)
def test_invalid_setting_is_named(key, value, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe("grayscale", {key: value})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_give_the_same_recipe(tmp_path, encoding):
    text = read_recipe_text("grayscale").replace('"grayscale"', '"grün"').replace("\n", "\r\n")
    saved = create_file(tmp_path / "r.toml", text.encode(encoding))
    assert load_recipe(saved, quick=True) == load_recipe("grayscale", {"name": "grün"}, quick=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = ", "r.toml: Invalid value"),
        ("renderer = 3", "renderer must be a table"),
        ("[renderer]\nkind = 'byteplot'", "missing required field `encoder`"),
        (read_recipe_text("grayscale") + "training.epoks = 1", "nearest is 'training.epochs'"),
        ("name = 'x'".encode("utf-32"), "UTF-8"),
    ],
)
def test_invalid_file_is_named(tmp_path, text, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(create_file(tmp_path / "r.toml", text))
