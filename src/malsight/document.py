"""The base class of typed documents, which are also the mappings that `--format json` prints."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, Self, dataclass_transform, get_args, get_origin, get_type_hints

_get_field_types = cache(get_type_hints)


@dataclass_transform(kw_only_default=True)
class Document(dict[str, Any]):
    """A dict whose keys a subclass declares, with their types, and exposes as attributes too.

    In an attribute's name, `_` replaces a key's `.`, as in `detection_at_0_1pct`.
    """

    def __init__(self, **values: Any) -> None:
        """Store `values`, and convert nested mappings to their declared document types.

        Raises:
            TypeError: A declared key is missing, or a key is not declared.
        """
        super().__init__()
        field_types = _get_field_types(type(self))
        mismatched = {_get_attribute_name(key) for key in values} ^ field_types.keys()
        if mismatched:
            raise TypeError(f"{type(self).__name__} lacks or does not declare {sorted(mismatched)}")
        for key, value in values.items():
            self[key] = _convert_value(value, field_types[_get_attribute_name(key)])

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Build a document from a mapping.

        Args:
            values: The value of each declared key.

        Returns:
            The document, in which nested mappings are typed too.
        """
        return cls(**values)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_mapping, (dict(self),)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_get_field_types(type(self))]

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        for key, value in self.items():
            if _get_attribute_name(key) == name:
                return value
        raise AttributeError(f"'{type(self).__name__}' has no field '{name}'")


def _get_attribute_name(key: str) -> str:
    return key.replace(".", "_")


def _convert_value(value: Any, annotation: Any) -> Any:
    """Convert each mapping in `value` to the `Document` subclass that `annotation` declares."""
    if value is None:
        return None
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is UnionType:
        return _convert_value(value, arguments[0])
    if origin is list:
        return [_convert_value(item, arguments[0]) for item in value]
    if origin is dict:
        return {key: _convert_value(item, arguments[1]) for key, item in value.items()}
    if isinstance(annotation, type) and issubclass(annotation, Document):
        return annotation.from_mapping(value)
    return value
