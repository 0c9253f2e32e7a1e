"""YARA rules, which YARA-X compiles and runs. It is imported only if there are rules."""

import io
import os
import threading
from typing import TYPE_CHECKING, Any

from malsight.errors import MalsightError, NotASampleError, SampleError
from malsight.io import storage
from malsight.io.directory_walk import walk_directory
from malsight.scanning.policy_files import read_policy_file

if TYPE_CHECKING:
    import yara_x

_RULE_SUFFIXES = (".yar", ".yara")


class RuleSet:
    """Compiled rules. A forked worker shares them, and any other receives them serialized."""

    def __init__(self, rules: yara_x.Rules) -> None:
        self._rules = rules
        self._thread_state = threading.local()  # a YARA-X scanner is bound to one thread

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        self._rules.serialize_into(buffer)
        return _deserialize_rules, (buffer.getvalue(),)

    def find_matches(self, data: bytes) -> tuple[str, ...]:
        """Run the rules on a file. The worker pool enforces the timeout.

        Args:
            data: The whole file.

        Returns:
            The distinct names of the matching rules that are not private, sorted.

        Raises:
            SampleError: YARA-X failed.
        """
        import yara_x

        if not hasattr(self._thread_state, "scanner"):
            self._thread_state.scanner = yara_x.Scanner(self._rules)
            self._thread_state.scanner.fast_scan(True)  # the offsets of matches are not needed
        try:
            results = self._thread_state.scanner.scan(data)
        except yara_x.ScanError as error:
            raise SampleError(error) from error
        return tuple(sorted({rule.identifier for rule in results.matching_rules}))


def compile_rules(paths: list[str]) -> RuleSet:
    """Compile rule files. Each has its own namespace, so its global rules affect no other file.

    Args:
        paths: Rule files, and directories that are searched for `.yar` and `.yara` files.

    Returns:
        The compiled rules.

    Raises:
        MalsightError: A file cannot be read or compiled, or one of `paths` has no rule.
    """
    try:
        return _compile_rule_files(paths)
    except MalsightError as error:
        message_parts = error.args
    # A YARA-X compiler must be released on its own thread, and that error's traceback holds it.
    raise MalsightError(*message_parts)


def _compile_rule_files(paths: list[str]) -> RuleSet:
    import yara_x

    compiler = yara_x.Compiler(relaxed_re_syntax=True)  # accepts the expressions that YARA does
    compiler.max_warnings(0)
    files_by_path = {path: _list_rule_files(path) for path in paths}
    rule_files = dict.fromkeys(file for files in files_by_path.values() for file in files)
    for directory in dict.fromkeys(map(os.path.dirname, rule_files)):
        compiler.add_include_dir(directory or ".")
    for rule_file in rule_files:
        _add_rule_file(compiler, rule_file)
    rules = compiler.build()
    namespaces = {rule.namespace for rule in rules}
    for path, files in files_by_path.items():
        if namespaces.isdisjoint(map(ascii, files)):
            raise MalsightError(f"{path} has no YARA rule")
    return RuleSet(rules)


def _list_rule_files(path: str) -> list[str]:
    if not storage.is_directory(path):
        return [path]
    rule_files = []
    for file in walk_directory(path):
        if file.path.lower().endswith(_RULE_SUFFIXES):
            rule_files.append(file.path)  # a link too, which is followed when it is read
        elif file.error and not isinstance(file.error, NotASampleError):
            raise MalsightError(f"cannot read the rules {file.path}: ", file.error)
    return rule_files


def _add_rule_file(compiler: yara_x.Compiler, path: str) -> None:
    import yara_x

    source = read_policy_file(path, "the rules")
    compiler.new_namespace(ascii(path))
    try:
        compiler.add_source(source, origin=path.encode(errors="replace").decode())
    except yara_x.CompileError as error:
        raise MalsightError(_format_compile_error(compiler.errors()[0], path)) from error


def _format_compile_error(error: dict[str, Any], path: str) -> str:
    """Return the file, the line and the cause. The file may be one that `path` includes."""
    if not error["labels"]:
        return f"{path}: {error['title']}"
    label = error["labels"][0]
    location = f"{label['code_origin'] or path}, line {label['line']}"
    return f"{location}: {error['title']} ({label['text']})"


def _deserialize_rules(data: bytes) -> RuleSet:
    import yara_x

    return RuleSet(yara_x.Rules.deserialize_from(io.BytesIO(data)))
