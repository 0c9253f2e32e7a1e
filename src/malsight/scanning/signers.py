"""The signers whose programs a scan allows."""

from collections.abc import Iterable
from datetime import UTC, datetime

from malsight.errors import MalsightError, Parameter
from malsight.samples import Sample


class AllowedSigners:
    """Names of signers, and the roots that their certificates must chain to."""

    def __init__(self, names: Iterable[str]) -> None:
        """Load the trusted roots, once for all workers.

        Args:
            names: The common name of each signer's certificate.

        Raises:
            MalsightError: A name is empty.
        """
        from malsight.parsers.pe.authenticode.roots import load_microsoft_roots

        self._names = frozenset(name.strip() for name in names)
        if "" in self._names:
            raise MalsightError(Parameter("allow_signer"), " needs a name, not an empty string")
        self._trust_store = load_microsoft_roots()

    def find_signer(self, sample: Sample) -> str | None:
        """Look for an allowed signer of a sample.

        Args:
            sample: The sample.

        Returns:
            The name of an allowed signer whose signature is `valid` now, or None.
        """
        if sample.signature is None:
            return None
        for certificate in sample.signature.get_valid_signers(self._trust_store, datetime.now(UTC)):
            if certificate.common_name in self._names:
                return certificate.common_name
        return None
