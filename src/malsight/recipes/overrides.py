"""Validate a recipe's TOML table, and override its settings by dotted key."""

import tomllib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import msgspec
from msgspec import inspect

from malsight.errors import RecipeError
from malsight.recipes.schema import Recipe
from malsight.text import find_closest_match, format_list

type TomlTable = dict[str, Any]
type SettingTypes = dict[str, inspect.Type]


def convert_table(table: TomlTable) -> Recipe:
    """Validate a table as a recipe.

    Args:
        table: The parsed TOML, without `[quick]`.

    Returns:
        The recipe.

    Raises:
        RecipeError: If a key is unknown, or a value is invalid.
    """
    setting_types = get_setting_types(table)
    for key, _ in flatten_table(table):
        _require_known_key(key, setting_types)
    try:
        return msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        message, _, location = str(error).partition(" - at `$.")
        key = location.rstrip("`")
        setting_type = setting_types.get(key)
        if isinstance(setting_type, inspect.LiteralType):
            message = f"must be one of {format_list(map(str, setting_type.values))}"
        raise RecipeError(f"{key}: {message}" if key else message) from error


def override_settings(table: TomlTable, settings: Mapping[str, object]) -> TomlTable:
    """Override settings in a copy of a table. Changing a `kind` resets its table.

    Args:
        table: The parsed TOML.
        settings: Values, or their TOML text, by full or abbreviated key.

    Returns:
        The copy.

    Raises:
        RecipeError: If a key is unknown or ambiguous.
    """
    table = deepcopy(table)
    # A kind decides which other keys exist, so the kinds are set first.
    for key in sorted(settings, key=lambda key: not key.endswith(".kind")):
        setting_types = get_setting_types(table)
        full_key = resolve_key(key, setting_types)
        *table_names, field_name = full_key.split(".")
        subtable = table
        for table_name in table_names:
            subtable = subtable.setdefault(table_name, {})
        value = settings[key]
        if field_name == "kind" and subtable.get("kind") != value:
            subtable.clear()
        if isinstance(value, str):
            value = _parse_value(value, setting_types[full_key])
        subtable[field_name] = value
    return table


def resolve_key(key: str, setting_types: SettingTypes) -> str:
    """Expand an abbreviated key, such as `epochs` to `training.epochs`.

    Args:
        key: A full key, or its last components.
        setting_types: The result of `get_setting_types`.

    Returns:
        The full key.

    Raises:
        RecipeError: If the key is unknown or ambiguous.
    """
    if key in setting_types:
        return key
    matches = [full_key for full_key in setting_types if full_key.endswith(f".{key}")]
    if len(matches) > 1:
        raise RecipeError(f"setting '{key}' could be {' or '.join(matches)}")
    full_key = matches[0] if matches else key
    _require_known_key(full_key, setting_types)
    return full_key


def flatten_table(table: TomlTable, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Iterate over the settings in nested tables.

    Args:
        table: The parsed TOML.
        prefix: Text to put before each key.

    Yields:
        The dotted key and the value of each setting.
    """
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def get_setting_types(table: TomlTable) -> SettingTypes:
    """List the settings that a recipe can have, given its kinds.

    Args:
        table: The parsed TOML.

    Returns:
        The type of each setting, by its full key.

    Raises:
        RecipeError: If a `kind` is unknown, or a table is some other value.
    """
    return dict(_iter_setting_types(inspect.type_info(Recipe), table, ""))


def _iter_setting_types(
    type_info: inspect.Type, value: object, key: str
) -> Iterator[tuple[str, inspect.Type]]:
    variants = type_info.types if isinstance(type_info, inspect.UnionType) else (type_info,)
    structs_by_kind = {
        variant.tag: variant for variant in variants if isinstance(variant, inspect.StructType)
    }
    if not structs_by_kind:
        yield key, type_info
        return
    table = {} if value is None else value
    if not isinstance(table, dict):
        raise RecipeError(f"{key} must be a table of settings")
    struct_type = next(iter(structs_by_kind.values()))
    if struct_type.tag:
        kind = table.get("kind") if table else struct_type.tag
        if not isinstance(kind, str) or kind not in structs_by_kind:
            raise RecipeError(f"{key}.kind must be one of {format_list(map(str, structs_by_kind))}")
        struct_type = structs_by_kind[kind]
        yield f"{key}.kind", inspect.StrType()
    for field in struct_type.fields:
        field_key = f"{key}.{field.name}" if key else field.name
        yield from _iter_setting_types(field.type, table.get(field.name), field_key)


def _parse_value(text: str, expected_type: inspect.Type) -> object:
    """Parse a TOML value from the command line, where a string needs no quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "False": False}.get(text, text)
    if isinstance(expected_type, inspect.StrType) and not isinstance(value, str):
        return text
    return value


def _require_known_key(key: str, setting_types: SettingTypes) -> None:
    if key in setting_types:
        return
    full_keys = {full_key.rpartition(".")[2]: full_key for full_key in setting_types}
    suggestion = find_closest_match(key, [*setting_types, *full_keys])
    suggestion = full_keys.get(suggestion, suggestion)
    raise RecipeError(f"no setting '{key}'; the nearest is '{suggestion}'")
