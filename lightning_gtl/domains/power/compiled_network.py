"""The student and the anchored decoder, compiled for one snapshot at a time. A twin of ``nn``, tested against it.

In torch, the fixed cost of each small operation would be most of an estimate's time.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gtl.data.graph import Structure
from lightning_gtl.domains.power.prior import FLEXIBLE_SCATTER, LEAST_SCATTER, SHAPING
from lightning_gtl.domains.power.screening import MOST_TOKENS, system_of, token_order
from lightning_gtl.domains.power.solver.jit import compiled_loosely
from lightning_gtl.domains.power.solver.system import COVARIANCE, LOADINGS, MEAN, PRIOR_COLUMNS, SLACK_MEAN

_ONE, _ZERO = np.float32(1), np.float32(0)
_FEW_ROWS = 24


class Weights(NamedTuple):
    """Each linear map is [inputs + 1, outputs], with its bias as the last row. Layers stack on a leading axis."""

    heads: int
    scaling: np.ndarray  # mean and standard deviation of the readings
    token: np.ndarray
    embed: np.ndarray
    attend: np.ndarray  # with the layer norm before it folded in, as in ``expand``
    merge: np.ndarray
    expand: np.ndarray
    contract: np.ndarray
    head: np.ndarray
    latent: np.ndarray
    modulation: np.ndarray
    decode: np.ndarray
    output: np.ndarray
    shaping: np.ndarray


class Anchors(NamedTuple):
    """What depends on the grid alone, by node."""

    order: np.ndarray
    slack: np.ndarray
    unit: np.ndarray
    rating: np.ndarray
    token: np.ndarray  # the descriptors' part of the token embedding
    hidden: np.ndarray  # the decoder's embedding
    first: np.ndarray  # and its first layer, before the latent acts


def _matrix(weight: Tensor, bias: Tensor, norm: nn.LayerNorm | None = None) -> np.ndarray:
    if norm is not None:
        weight, bias = weight * norm.weight, bias + weight @ norm.bias
    return np.ascontiguousarray(torch.cat([weight.T, bias[None]]).numpy(), dtype=np.float32)


def _linear(layer: nn.Linear, norm: nn.LayerNorm | None = None) -> np.ndarray:
    return _matrix(layer.weight, layer.bias, norm)


def compile_weights(network: Any) -> Weights:
    student, decoder, layers = network.student, network.decoder, network.student.layers
    return Weights(
        heads=network.architecture.heads,
        scaling=torch.stack([network.domain.signal_scaling.mean, network.domain.signal_scaling.std]).numpy(),
        token=_matrix(student.embed[0].weight[:, : -network.channels.descriptors], student.embed[0].bias),
        embed=_linear(student.embed[2]),
        attend=np.stack([_matrix(x.self_attn.in_proj_weight, x.self_attn.in_proj_bias, x.norm1) for x in layers]),
        merge=np.stack([_linear(layer.self_attn.out_proj) for layer in layers]),
        expand=np.stack([_linear(layer.linear1, layer.norm2) for layer in layers]),
        contract=np.stack([_linear(layer.linear2) for layer in layers]),
        head=_linear(student.head[0]),
        latent=_linear(student.head[2]),
        modulation=_linear(decoder.modulation),
        decode=np.stack([_linear(layer) for layer in decoder.layers]),
        output=_linear(decoder.output),
        shaping=SHAPING,
    )


def compile_anchors(network: Any, structure: Structure) -> Anchors:
    system, descriptors = system_of(structure), network.described(torch.from_numpy(structure.descriptors).float())
    hidden = network.decoder.embed(descriptors)
    return Anchors(
        order=token_order(structure),
        slack=system.slack,
        unit=system.unit,
        rating=system.rating,
        token=(descriptors @ network.student.embed[0].weight[:, -descriptors.shape[1] :].T).numpy(),
        hidden=hidden.numpy(),
        first=network.decoder.layers[0](hidden).numpy(),
    )


@compiled_loosely
def _short_product(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """``x @ w``. With few rows, BLAS spends most of its time repacking ``w``.

    Stacking snapshots would cure that too, but then a snapshot's rounding would depend on its batch.
    """
    y, whole = np.zeros((len(x), w.shape[1]), np.float32), len(w) // 8
    for i in range(len(x)):
        for block in range(whole):
            k = 8 * block
            a, b, c, d = x[i, k], x[i, k + 1], x[i, k + 2], x[i, k + 3]
            e, f, g, h = x[i, k + 4], x[i, k + 5], x[i, k + 6], x[i, k + 7]
            for j in range(w.shape[1]):
                first = a * w[k, j] + b * w[k + 1, j] + c * w[k + 2, j] + d * w[k + 3, j]
                y[i, j] += first + e * w[k + 4, j] + f * w[k + 5, j] + g * w[k + 6, j] + h * w[k + 7, j]
        for k in range(8 * whole, len(w)):
            a = x[i, k]
            for j in range(w.shape[1]):
                y[i, j] += a * w[k, j]
    return y


@compiled_loosely
def _apply(x: np.ndarray, linear: np.ndarray, floor: np.float32) -> np.ndarray:
    """A linear map, then a ReLU if ``floor`` is 0."""
    y, bias = _short_product(x, linear[:-1]) if len(x) <= _FEW_ROWS else x @ linear[:-1], linear[-1]
    for i in range(len(y)):
        for j in range(len(bias)):
            value = y[i, j] + bias[j]
            y[i, j] = value if value > floor else floor
    return y


@compiled_loosely
def _add(total: np.ndarray, part: np.ndarray) -> None:
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += part[i, j]


@compiled_loosely
def _normalised(x: np.ndarray) -> np.ndarray:
    y, share = np.empty_like(x), np.float32(1 / x.shape[1])
    for i in range(len(x)):
        mean = variance = _ZERO
        for j in range(x.shape[1]):
            mean += x[i, j] * share
        for j in range(x.shape[1]):
            variance += (x[i, j] - mean) * (x[i, j] - mean) * share
        scale = _ONE / np.sqrt(variance + np.float32(1e-5))
        for j in range(x.shape[1]):
            y[i, j] = (x[i, j] - mean) * scale
    return y


@compiled_loosely
def _attention(packed: np.ndarray, heads: int) -> np.ndarray:
    """From queries, keys and values side by side."""
    tokens, width = len(packed), packed.shape[1] // 3
    size = width // heads
    parts, mixed = np.empty((3, tokens, size), np.float32), np.empty((tokens, width), np.float32)
    scale = np.float32(size**-0.5)
    for head in range(heads):
        for part in range(3):
            for i in range(tokens):
                for j in range(size):
                    parts[part, i, j] = packed[i, part * width + head * size + j]
        scores, totals = parts[0] @ parts[1].T, np.zeros(tokens, np.float32)
        for i in range(tokens):
            highest, total = scores[i, 0], _ZERO
            for j in range(tokens):
                highest = max(highest, scores[i, j])
            for j in range(tokens):
                scores[i, j] = np.exp((scores[i, j] - highest) * scale)
                total += scores[i, j]
            totals[i] = _ONE / total
        weighted = scores @ parts[2]
        for i in range(tokens):
            for j in range(size):
                mixed[i, head * size + j] = weighted[i, j] * totals[i]
    return mixed


@compiled_loosely
def _encode(
    weights: Weights, anchors: Anchors, values: np.ndarray, weight: np.ndarray, clues: np.ndarray
) -> np.ndarray:
    """The latent [1, latent] of one snapshot."""
    scaling, nothing = weights.scaling, np.float32(-np.inf)
    nodes = [
        k for k in anchors.order if anchors.slack[k] or weight[k, 0] or weight[k, 1] or weight[k, 2] or weight[k, 3]
    ]
    count = min(len(nodes), MOST_TOKENS)
    tokens = np.zeros((count, 8 + clues.shape[1]), np.float32)
    for i in range(count):
        node = nodes[i * len(nodes) // count]
        for kind in range(4):
            if weight[node, kind]:
                value = values[node, kind] / (anchors.unit[node] if kind >= 2 else 1)
                tokens[i, kind], tokens[i, 4 + kind] = np.arcsinh((value - scaling[0, kind]) / scaling[1, kind]), 1
        for j in range(clues.shape[1]):
            tokens[i, 8 + j] = clues[node, j]
    hidden, anchored = _apply(tokens, weights.token, nothing), anchors.token
    for i in range(count):
        node = nodes[i * len(nodes) // count]
        for j in range(hidden.shape[1]):
            hidden[i, j] = max(hidden[i, j] + anchored[node, j], _ZERO)
    hidden = _apply(hidden, weights.embed, nothing)
    for layer in range(len(weights.attend)):
        mixed = _attention(_apply(_normalised(hidden), weights.attend[layer], nothing), weights.heads)
        _add(hidden, _apply(mixed, weights.merge[layer], nothing))
        _add(
            hidden, _apply(_apply(_normalised(hidden), weights.expand[layer], _ZERO), weights.contract[layer], nothing)
        )
    mean, share = np.zeros((1, hidden.shape[1]), np.float32), np.float32(1 / count)
    for i in range(count):
        for j in range(hidden.shape[1]):
            mean[0, j] += hidden[i, j] * share
    return _apply(_apply(mean, weights.head, _ZERO), weights.latent, nothing)


@compiled_loosely
def _decode(weights: Weights, anchors: Anchors, latent: np.ndarray) -> np.ndarray:
    """The shaped outputs [nodes, OUTPUTS]."""
    nothing, hidden, width = np.float32(-np.inf), anchors.hidden.copy(), anchors.hidden.shape[1]
    modulation = _apply(latent, weights.modulation, nothing)[0]
    for layer in range(len(weights.decode)):
        inner = _apply(hidden, weights.decode[layer], nothing) if layer else anchors.first
        scale, shift = modulation[2 * layer * width :], modulation[(2 * layer + 1) * width :]
        for i in range(len(hidden)):
            for j in range(width):
                value = inner[i, j] * (_ONE + scale[j]) + shift[j]
                hidden[i, j] += value if value > _ZERO else _ZERO
    outputs = _apply(hidden, weights.output, nothing)
    base, slope, reach = weights.shaping[0], weights.shaping[1], weights.shaping[2]
    for i in range(len(outputs)):
        for j in range(len(base)):
            x = outputs[i, j]
            soft = x * reach[j] / (reach[j] + abs(x) + np.float32(1e-30))
            grown = soft + np.sqrt(_ONE + soft * soft)
            outputs[i, j] = base[j] * grown * grown + slope[j] * x
    return outputs


@compiled_loosely
def _fill_prior(outputs: np.ndarray, rating: np.ndarray, prior: np.ndarray) -> None:
    for k in range(len(prior)):
        lp, lq, gp, gq = rating[k, 0], rating[k, 1], rating[k, 2], rating[k, 3]
        flexible, total = rating[k, 4], rating[k, 5]
        by_load, by_generation = np.float64(outputs[k, 3]) ** 2, np.float64(outputs[k, 4]) ** 2
        even = (FLEXIBLE_SCATTER * flexible) ** 2 + (LEAST_SCATTER * total) ** 2
        prior[k, MEAN] = outputs[k, 0] * lp - outputs[k, 1] * gp
        prior[k, MEAN + 1] = outputs[k, 0] * lq - outputs[k, 1] * gq + outputs[k, 2] * total
        prior[k, COVARIANCE] = by_load * lp**2 + by_generation * gp**2 + even
        prior[k, COVARIANCE + 1] = by_load * lp * lq + by_generation * gp * gq
        prior[k, COVARIANCE + 2] = by_load * lq**2 + by_generation * gq**2 + (outputs[k, 5] * total) ** 2 + even
        for factor, (p, q) in enumerate(((lp, lq), (gp, gq), (0.0, total), (lp, lq), (gp, gq))):
            strength = outputs[k, 6 + factor]
            prior[k, LOADINGS + 2 * factor], prior[k, LOADINGS + 2 * factor + 1] = strength * p, strength * q
        prior[k, SLACK_MEAN], prior[k, SLACK_MEAN + 1] = outputs[k, 11], 1 / outputs[k, 12] ** 2
        prior[k, SLACK_MEAN + 2] = outputs[k, 13]


@compiled_loosely
def learned_prior(
    weights: Weights, anchors: Anchors, values: np.ndarray, weight: np.ndarray, clues: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By snapshot: the prior, the factors [nodes, 2] on the posterior's standard deviations, and the latent."""
    snapshots, nodes = len(values), len(anchors.order)
    prior, gain = np.empty((snapshots, nodes, PRIOR_COLUMNS)), np.empty((snapshots, nodes, 2))
    latents = np.empty((snapshots, weights.latent.shape[1]))
    for snapshot in range(snapshots):
        latent = _encode(weights, anchors, values[snapshot], weight[snapshot], clues[snapshot])
        outputs = _decode(weights, anchors, latent)
        _fill_prior(outputs, anchors.rating, prior[snapshot])
        for node in range(nodes):
            gain[snapshot, node, 0], gain[snapshot, node, 1] = outputs[node, 14], outputs[node, 15]
        for j in range(latents.shape[1]):
            latents[snapshot, j] = latent[0, j]
    return prior, gain, latents
