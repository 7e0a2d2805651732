"""The kinds of residual vector quantizer, which turn a frame's latent into its codes and back."""

from dataclasses import dataclass

from ..arrays import CODEBOOK_SIZE
from .blocks import NamedShapes


@dataclass(frozen=True)
class CosineQuantizerConfig:
    """Each codebook projects the residual to `code_width`, and picks the nearest row by angle."""

    in_width: int
    out_width: int
    residual_width: int
    codebooks: int
    code_width: int
    codebook_size: int = CODEBOOK_SIZE
    projects: bool = True
    """Whether an affine map leads from the latent to the residual, and another back."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """What the model's fingerprint hashes, so it must never change."""
        return self.in_width, self.out_width, self.residual_width, self.codebooks, self.code_width

    def codebook_name(self, index: int) -> str:
        return f"quantizer.quantizers.{index}.codebook.weight"

    decoder_codebook_name = codebook_name

    def projections(self) -> NamedShapes:
        """The name and [out, in] of each affine map."""
        if self.projects:
            yield "quantizer.input_proj", (self.residual_width, self.in_width)
            yield "quantizer.output_proj", (self.out_width, self.residual_width)
        for k in range(self.codebooks):
            yield f"quantizer.quantizers.{k}.in_proj", (self.code_width, self.residual_width)
            yield f"quantizer.quantizers.{k}.out_proj", (self.residual_width, self.code_width)

    def tensor_shapes(self) -> NamedShapes:
        for name, shape in self.projections():
            yield f"{name}.weight", shape
            yield f"{name}.bias", shape[:1]
        for k in range(self.codebooks):
            yield self.codebook_name(k), (self.codebook_size, self.code_width)


@dataclass(frozen=True)
class SplitQuantizerConfig:
    """Independent residual quantizers, the groups, that all start from the latent.

    Each projects it to `code_width` once, and its codebooks pick rows by Euclidean distance.
    Decoding adds up what the groups give.
    """

    in_width: int
    code_width: int
    codebook_size: int
    group_codebooks: tuple[int, ...]
    shares_codebooks: bool = True
    """If not, the decoder looks codes up in codebooks of its own."""

    @property
    def out_width(self) -> int:
        return self.in_width

    @property
    def codebooks(self) -> int:
        return sum(self.group_codebooks)

    @property
    def groups(self) -> list[range]:
        """The codebooks of each group."""
        counts = self.group_codebooks
        return [range(sum(counts[:g]), sum(counts[: g + 1])) for g in range(len(counts))]

    @property
    def sizes(self) -> tuple[int, ...]:
        """What the model's fingerprint hashes, so it must never change."""
        return self.in_width, self.code_width, self.codebook_size, *self.group_codebooks

    def codebook_name(self, index: int) -> str:
        return f"quantizer.codebooks.{index}.weight"

    def decoder_codebook_name(self, index: int) -> str:
        own = f"quantizer.decoder_codebooks.{index}.weight"
        return self.codebook_name(index) if self.shares_codebooks else own

    def tensor_shapes(self) -> NamedShapes:
        for g in range(len(self.group_codebooks)):
            yield f"quantizer.input_proj.{g}.weight", (self.code_width, self.in_width)
            yield f"quantizer.output_proj.{g}.weight", (self.in_width, self.code_width)
        for k in range(self.codebooks):
            yield self.codebook_name(k), (self.codebook_size, self.code_width)
            if not self.shares_codebooks:
                yield self.decoder_codebook_name(k), (self.codebook_size, self.code_width)


QuantizerConfig = CosineQuantizerConfig | SplitQuantizerConfig
