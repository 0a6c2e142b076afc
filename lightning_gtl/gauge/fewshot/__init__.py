"""Classes of nodes from a few labels: views of a graph, what each says of the labels, and the head that weighs them."""
