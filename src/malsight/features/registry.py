"""The feature extractors, by name and version."""

from functools import cache
from importlib import import_module

from malsight.errors import RecipeError
from malsight.features.extractor import FeatureExtractor

EXTRACTORS = {
    "all_imports:1": "pe.imports:AllImportsExtractor",
    "byte_entropy:1": "byte_statistics:ByteEntropyExtractor",
    "bytes:1": "byte_statistics:ByteHistogramExtractor",
    "document_structure:1": "document_structure:DocumentStructureExtractor",
    "dotnet:1": "pe.dotnet:DotNetExtractor",
    "ember:1": "ember:EmberExtractor",
    "entropies:1": "pe.entropies:SectionEntropyExtractor",
    "entropies:2": "pe.entropies:PaddedSectionEntropyExtractor",
    "generic:1": "texture:FileTextureExtractor",
    "hashed_imports:1": "pe.imports:HashedImportsExtractor",
    "header:1": "pe.header:HeaderExtractor",
    "header_fields:1": "pe.header_fields:HeaderFieldsExtractor",
    "imports:1": "pe.imports:ImportsExtractor",
    "instructions:1": "pe.instructions:InstructionsExtractor",
    "layout:1": "pe.layout:LayoutExtractor",
    "managed:1": "pe.managed:ManagedExtractor",
    "overlay:1": "overlay:OverlayExtractor",
    "payloads:1": "pe.payloads:PayloadsExtractor",
    "provenance:1": "pe.provenance:ProvenanceExtractor",
    "resources:1": "pe.resources:ResourcesExtractor",
    "sections:1": "pe.sections:SectionTableExtractor",
    "strings:1": "strings:StringsExtractor",
    "stub:1": "pe.stub:StubExtractor",
    "text:1": "byte_statistics:TextExtractor",
    "texture:1": "pe.texture:SectionTextureExtractor",
    "toolchain:1": "pe.toolchain:ToolchainExtractor",
}
"""Maps `name:version` to `module:class`. The module is relative to this package."""


@cache
def load_extractor(identifier: str) -> FeatureExtractor:
    """Import and instantiate a registered extractor.

    Args:
        identifier: Its name and version, such as `imports:1`.

    Returns:
        The extractor's single instance.

    Raises:
        RecipeError: `identifier` is not in `EXTRACTORS`.
    """
    if identifier not in EXTRACTORS:
        raise RecipeError(
            f"this release has no feature extractor {identifier}; it has {', '.join(EXTRACTORS)}"
        )
    module_name, _, class_name = EXTRACTORS[identifier].partition(":")
    module = import_module(f"malsight.features.{module_name}")
    extractor: FeatureExtractor = getattr(module, class_name)()
    return extractor
