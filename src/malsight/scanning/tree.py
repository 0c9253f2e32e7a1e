"""Arranges the results of one file as a tree, with each member under its container."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from malsight.result import Result
from malsight.scanning.aggregation import aggregate_results, get_severity_key


class ResultNode(NamedTuple):
    """A result, and the nodes of the members of its file."""

    result: Result
    members: list[ResultNode]

    def iterate_results(self) -> Iterator[Result]:
        """Traverse the tree, depth first.

        Yields:
            Every result below this node or, if there is none, this node's result.
        """
        if not self.members:
            yield self.result
        stack = self.members[::-1]
        while stack:
            node = stack.pop()
            yield node.result
            stack += node.members[::-1]

    def to_dict(self) -> dict[str, Any]:
        """Convert the tree to dicts.

        Returns:
            The result's fields, and its `members` with the worst first.
        """
        members = sorted(self.members, key=ResultNode.get_severity_key)
        return self.result.to_dict() | {"members": [member.to_dict() for member in members]}

    def get_severity_key(self) -> tuple[int, float]:
        """Return the sort key of the tree.

        Returns:
            The key of the worst result in it.
        """
        return min([get_severity_key(self.result), *map(ResultNode.get_severity_key, self.members)])


def build_result_tree(path: str, outcomes: Sequence[object]) -> ResultNode:
    """Build the tree of a file's results.

    Args:
        path: The path of the file.
        outcomes: Its results in scan order and, for an archive, its identity.

    Returns:
        The aggregated result, above all of the results unless the file's own is the only one.
    """
    root = ResultNode(aggregate_results(path, outcomes), [])
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    if [result.path for result in results] == [path]:
        return root
    ancestors: list[ResultNode] = []
    for result in results:
        while ancestors and not result.path.startswith(f"{ancestors[-1].result.path}!"):
            ancestors.pop()
        parent = ancestors[-1] if ancestors else root
        node = ResultNode(result, [])
        parent.members.append(node)
        if result.path != path:
            ancestors.append(node)
    return root
