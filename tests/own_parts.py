"""A user's own teacher, student and decoder, and a LightningModule that knows nothing of this package."""

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.utils.data import DataLoader


class Teacher(nn.Module):
    def __init__(self, inputs, latent):
        super().__init__()
        self.linear = nn.Sequential(nn.Linear(2 * inputs, latent), nn.BatchNorm1d(latent))

    def forward(self, x, operator, edge_index, ptr):
        h = self.linear(torch.view_as_real(x).flatten(1)).tanh()
        return torch.segment_reduce(h.index_add(0, edge_index[1], h[edge_index[0]]), "mean", offsets=ptr)


class Student(nn.Module):
    def __init__(self, inputs, latent, hidden=8):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, latent))

    def forward(self, tokens, present):
        return (self.mlp(tokens) * present[..., None]).sum(1) / present.sum(1, keepdim=True).clamp(min=1)


class Decoder(nn.Module):
    def __init__(self, inputs, latent, outputs):
        super().__init__()
        self.node, self.latent = nn.Linear(inputs, outputs), nn.Linear(latent, outputs)

    def forward(self, latent, features, node_mask):
        return 0.1 * (self.node(features) + self.latent(latent)[:, None])


class Denoiser(LightningModule):
    """Graph k is 8 snapshots of 6 values. Candidates from 190 lie far from the rest."""

    def __init__(self):
        super().__init__()
        self.teacher, self.student, self.decoder = nn.Linear(6, 3), nn.Linear(3, 3), nn.Linear(3, 6)
        self.graphs = {"reference": list(range(40)), "calibration": range(40, 100), "validation": range(100, 180)}
        self.graphs["pool"] = list(range(180, 195))

    def state(self, graphs):
        draws = [torch.randn(8, 6, generator=torch.Generator().manual_seed(int(k))) + 9 * (k >= 190) for k in graphs]
        return torch.stack(draws)

    def certificate_batches(self, split):
        return DataLoader(self.graphs[split], 16)

    def certificate_step(self, batch):
        state, found = self.state(batch), {"names": batch.tolist(), "nodes": [6] * len(batch)}
        for path, latents in (("teacher", self.teacher(state)), ("student", self.student(state[..., :3]))):
            found |= {f"{path}_latents": latents, f"{path}_risk": (self.decoder(latents) - state).square().mean((1, 2))}
        return found

    def add_graphs(self, names):
        self.graphs["reference"] += map(int, names)
        self.graphs["pool"] = [k for k in self.graphs["pool"] if str(k) not in names]

    def train_dataloader(self):
        return self.certificate_batches("reference")

    def val_dataloader(self):
        return self.certificate_batches("validation")

    def training_step(self, batch):
        found = self.certificate_step(batch)
        return (found["teacher_risk"] + found["student_risk"]).mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)
