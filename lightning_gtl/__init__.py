"""Graph models that transfer to unseen graphs, and say how far to trust them.

``__init__.pyi`` lists the public names. Each loads on first use, so that deployment never imports Lightning and
``gtl --help`` stays quick.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
