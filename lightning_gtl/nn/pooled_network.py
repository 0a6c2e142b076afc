"""The networks with one latent for a whole graph."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Screened
from lightning_gtl.nn.decoders import AnchoredDecoder, QueryDecoder
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.own_parts import OwnDecoder, OwnStudent, OwnTeacher
from lightning_gtl.nn.student import Student
from lightning_gtl.nn.teacher import Teacher


class AnchoredNetwork(DualPathNetwork):
    """The student attends over the meters, and each node is decoded from the latent and its own descriptors."""

    form = "anchored"
    exports_to_onnx = True
    built_in_decoder: ClassVar[type[nn.Module]] = AnchoredDecoder

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__(domain)
        architecture, channels = self.architecture, self.channels
        if teacher:
            self.teacher = (OwnTeacher if architecture.teacher else Teacher)(architecture, channels)
        if student:
            token = 2 * channels.signal + channels.descriptors + domain.clue_channels
            self.student = (OwnStudent if architecture.student else Student)(architecture, token)
        features = channels.descriptors + domain.clue_channels * domain.decoder_reads_clues
        decoder = OwnDecoder if architecture.decoder else self.built_in_decoder
        self.decoder = decoder(architecture, features, domain.outputs)

    def encode_state(self, batch: Batch) -> Tensor:
        return self.get_submodule("teacher")(batch, self.described(batch.descriptors))

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        self.architecture.check_size(screened.node_mask.shape[1], "a graph")
        others = map(screened.at_meters, (screened.clues, self.described(screened.descriptors)[:, None]))
        tokens = torch.cat([self.metered_values(screened, noise, seeds), *others], dim=-1)
        return self.get_submodule("student")(tokens, screened.present, screened.metered)

    def decode(self, latent: Tensor, screened: Screened) -> Tensor:
        self.architecture.check_size(screened.node_mask.shape[1], "a graph")
        features = self.described(screened.descriptors)[:, None]
        if self.domain.decoder_reads_clues:
            features = torch.cat([features.expand(-1, latent.shape[1], -1, -1), screened.clues], dim=-1)
        return self.decoder(latent, features, screened.node_mask).to(features.dtype)


class PaperNetwork(AnchoredNetwork):
    """The published model, whose student and decoder have weights for each node index."""

    form = "paper"
    spectral = True
    built_in_decoder = QueryDecoder
