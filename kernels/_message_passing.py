"""PyG's base class, by which its tools recognise a graph layer, or without PyG a plain module."""

# ruff: noqa: SLF001 (PyG has no public way to list a layer's hooks)

from torch import nn

from lightning_gtl.errors import InputError, listing


class WithoutPyG(nn.Module):
    node_dim = -2

    def __init__(self, **options: object) -> None:
        if options:
            raise InputError(f"options of MessagePassing need torch-geometric, which is missing: {listing(options)}")
        super().__init__()


try:
    from torch_geometric.nn import MessagePassing, SumAggregation
except ImportError:
    MessagePassing = WithoutPyG


def has_own_propagate(kind: type) -> bool:
    """Other than PyG's, and the copy that PyG generates for each class in a module whose name ends so."""
    propagate = getattr(kind, "propagate", None)
    if MessagePassing is WithoutPyG or propagate is MessagePassing.propagate:
        return False
    return not propagate.__module__.endswith("_propagate")


def alters_messages(layer: MessagePassing) -> bool:
    """Whether an explainer, a hook or an option makes ``propagate`` anything but a product with the operator."""
    if MessagePassing is WithoutPyG:
        return False
    return bool(
        layer.explain
        or type(layer._modules.get("aggr_module")) is not SumAggregation
        or layer.flow != "source_to_target"
        or layer.node_dim != -2
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )
