"""Saving and loading fitted scikit-learn estimators with skops, which builds only trusted types."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from inspect import isclass, isfunction
from typing import Any

from memefuse.classifiers.errors import HeadError, UntrustedTypes

# Placeholder for the user's module, whose real name may differ on another machine.
OWN_MODULE = "own_module"
# Types in scikit-learn's classifiers that skops does not trust by default. None runs code of the
# file's choosing, though a forged tree can crash the process.
_STOCK_PARTS = {
    "calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "gaussian_process.kernels": "ConstantKernel Product RBF",
    "metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "neighbors._ball_tree": "BallTree",
    "neighbors._kd_tree": "KDTree",
    "neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "tree._tree": "Tree",
    "utils._bunch": "Bunch",
}
STOCK = {f"sklearn.{m}.{name}" for m, names in _STOCK_PARTS.items() for name in names.split()}


def dump(models: list[Any], module: str | None) -> bytes:
    """Serialise estimators. `module` is the user's module, or None for scikit-learn's own."""
    import skops.io

    try:
        return _rename(skops.io.dumps(models), module, OWN_MODULE)
    except Exception as error:
        raise HeadError(
            f"skops cannot save the estimator ({type(error).__name__}: {error}). Keep what it "
            "learns in arrays, numbers and other estimators."
        ) from error


def load(data: bytes, estimator: Any, module: str | None, trust: Collection[str]) -> list[Any]:
    """Deserialise, trusting scikit-learn's types, the unfitted `estimator`'s, and `trust`."""
    import skops.io

    def stored(name: str) -> str:
        place, _, own = name.rpartition(".")
        return f"{OWN_MODULE}.{own}" if place == module else name

    try:
        data = _rename(data, OWN_MODULE, module)
        found = skops.io.get_untrusted_types(data=data)  # It imports none of them.
        known = {*STOCK, *_types_in(estimator)}
        if refused := [stored(n) for n in found if n not in known and stored(n) not in trust]:
            raise UntrustedTypes(refused)
        return list(skops.io.loads(data, trusted=found))
    except HeadError:
        raise
    except Exception as error:
        raise HeadError(
            f"skops cannot load the estimator ({type(error).__name__}: {error}). Use the code and "
            "the scikit-learn that trained it, or train it again."
        ) from error


def _types_in(estimator: Any) -> Iterator[str]:
    for part in () if estimator is None else (estimator, *estimator.get_params().values()):
        named = part if isclass(part) or isfunction(part) else type(part)
        yield f"{named.__module__}.{named.__name__}"


def _rename(data: bytes, old: str | None, new: str | None) -> bytes:
    """Rewrite a skops archive so that references to the module `old` point to `new`."""
    if old is None or new is None:
        return data
    mention = re.compile(rf'("(?:__module__|module_path)": )"{re.escape(old)}"')
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(renamed := io.BytesIO(), "w") as target,
    ):
        for name in source.namelist():
            content = source.read(name)
            if name == "schema.json":
                content = mention.sub(rf'\1"{new}"', content.decode()).encode()
            target.writestr(name, content)
    return renamed.getvalue()
