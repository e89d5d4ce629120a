"""Inference engines for ppl-models. They know arrays and NumPyro programs, and nothing of labels.

This package is internal: what users need of it is re-exported by `ppl_models`.
"""

import sys

import numpyro


def _finish_loading_numpyro() -> None:
    """Undo the harm of ArviZ 1, which leaves a half-loaded NumPyro behind when it is imported first.

    NumPyro's packages can then lack their submodules as attributes, and NumPyro itself reads those.
    """
    numpyro.__version__  # noqa: B018 (reading any attribute runs the postponed import)
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if name.startswith("numpyro.") and not hasattr(sys.modules[parent], child):
            setattr(sys.modules[parent], child, module)


_finish_loading_numpyro()
