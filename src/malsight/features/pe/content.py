"""Extractors whose parameters a model stores: token weights, and trusted roots."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, override

import numpy as np
from numpy.typing import NDArray

from malsight.features.extractor import Evidence, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.content_tokens import find_token_occurrences, hash_content_tokens
from malsight.samples import Sample

if TYPE_CHECKING:
    from malsight.parsers.pe.authenticode.roots import TrustStore

type TokenHashes = NDArray[np.uint32]

POINTS_PER_LOG_ODDS = 16
MAX_POINTS = 255
_MAX_EVIDENCE_TOKENS = 64


@dataclass(frozen=True, eq=False)
class TokenWeights:
    """A linear model of tokens. No weight is negative, so added content cannot lower its sum.

    Attributes:
        hashes: The tokens' hashes, ascending.
        weights: The log-odds that each adds.
    """

    hashes: TokenHashes
    weights: NDArray[np.float32]

    def find_indices(self, tokens: TokenHashes) -> NDArray[np.intp]:
        """Look up a file's tokens.

        Args:
            tokens: Its distinct hashes, ascending.

        Returns:
            The indices into `hashes` of those that have a weight.
        """
        if not len(self.hashes):
            return np.empty(0, np.intp)
        indices = np.searchsorted(self.hashes, tokens).clip(max=len(self.hashes) - 1)
        return np.asarray(indices[self.hashes[indices] == tokens])

    def compute_points(self, tokens: TokenHashes) -> int:
        """Sum the weights of a file's tokens.

        Args:
            tokens: Its distinct hashes, ascending.

        Returns:
            The sum in units of 1 / `POINTS_PER_LOG_ODDS`, at most `MAX_POINTS`.
        """
        log_odds = self.weights[self.find_indices(tokens)].sum(dtype=np.float64)
        return int(min(log_odds * POINTS_PER_LOG_ODDS, MAX_POINTS))


class TokensExtractor(PEFeatureExtractor):
    """The sum of the weights of a program's strings and names."""

    name = "tokens"
    version = 1
    features = (
        Feature(
            "points",
            Scale.BYTE,
            "has {} {point|points} for strings and names that are typical of malware",
            "has no strings or names that are typical of malware",
        ),
    )

    def __init__(self, token_weights: TokenWeights) -> None:
        self.token_weights = token_weights

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        return [self.token_weights.compute_points(hash_sample_tokens(sample))]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        indices = self.token_weights.find_indices(hash_content_tokens(pe))
        order = np.argsort(-self.token_weights.weights[indices], kind="stable")
        hashes = self.token_weights.hashes[indices[order[:_MAX_EVIDENCE_TOKENS]]]
        occurrences_by_hash = find_token_occurrences(pe, hashes)
        occurrences = [occurrences_by_hash[token_hash] for token_hash in hashes.tolist()]
        texts = list(dict.fromkeys(occurrence.text for occurrence in occurrences))
        return [Evidence([occurrence.span for occurrence in occurrences], texts)]


class SignatureExtractor(PEFeatureExtractor):
    """The Authenticode status, with `valid` and `expired` alike, so that no date affects it."""

    name = "signature"
    version = 1
    features = (
        Feature("invalid", Scale.FLAG, "its signature does not match its content"),
        Feature("untrusted", Scale.FLAG, "its signature leads to no trusted root"),
        Feature("trusted", Scale.FLAG, "is signed with a certificate from a trusted root"),
    )
    disarming_features = ("invalid", "untrusted", "trusted")

    def __init__(self, encoded_roots: bytes | None = None) -> None:
        """Initialize the extractor.

        Args:
            encoded_roots: The output of `TrustStore.encode`. Default: the installed roots.
        """
        self._encoded_roots = encoded_roots

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_file(sample)
        authenticode = pe.authenticode
        if not authenticode.table_span or _has_collection_mark(pe.headers.fields):
            return []
        if authenticode.is_invalid:
            return [True, False, False]
        if authenticode.is_trusted(self._trust_store):
            return [False, False, not authenticode.hidden_byte_count]
        status = authenticode.get_status(self._trust_store, datetime.min.replace(tzinfo=UTC))
        return [False, status == "untrusted", False]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        return [Evidence([get_pe_file(sample).authenticode.table_span])] * len(self.features)

    @cached_property
    def _trust_store(self) -> TrustStore:
        from malsight.parsers.pe.authenticode.roots import TrustStore, load_microsoft_roots

        if self._encoded_roots is None:
            return load_microsoft_roots()
        return TrustStore.decode(self._encoded_roots)


def _has_collection_mark(fields: dict[str, int]) -> bool:
    """Return whether the headers were overwritten so that it cannot run, breaking any signature."""
    return not fields["machine"] or fields["entry_point"] > fields["size_of_image"]


def hash_sample_tokens(sample: Sample) -> TokenHashes:
    """Hash the tokens that `TokensExtractor` weighs.

    Args:
        sample: A file of any type.

    Returns:
        The distinct hashes, ascending. Only a program has any.
    """
    if sample.type not in TokensExtractor.file_types:
        return np.empty(0, np.uint32)
    return hash_content_tokens(get_pe_file(sample))


def create_content_extractors(
    token_weights: TokenWeights, encoded_roots: bytes
) -> list[FeatureExtractor]:
    """Create the extractors of a model.

    Args:
        token_weights: Its token weights. If there are none, tokens are not extracted.
        encoded_roots: Its trusted roots. If there are none, signatures are not verified.

    Returns:
        The extractors that have parameters.
    """
    extractors: list[FeatureExtractor] = []
    if encoded_roots:
        extractors.append(SignatureExtractor(encoded_roots))
    if len(token_weights.hashes):
        extractors.append(TokensExtractor(token_weights))
    return extractors
