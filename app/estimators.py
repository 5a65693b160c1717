"""`GPLVM`: the optimised GPLVM as a scikit-learn transformer."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from latentzoo.analysis.gplvm.embedding import embedding, points_in_frame
from latentzoo.analysis.gplvm.point_estimates import places_of, rows_at
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.optimise.optimize import optimize
from latentzoo.models import gplvm


class GPLVM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`optimize` on `models.gplvm`, for pipelines. NaN cells are missing.

    `transform` gives each row's likeliest place under the fitted decoder, in lengthscales, so it
    differs a little from `embedding_` on the fitted rows. This switches JAX to float64.

    Args:
        n_components: the number of latent dimensions.
        method: "variational" or "map".
        likelihood: as for `models.gplvm`.
        kernel: likewise.
        inducing: likewise.
        noise: likewise.
        scale: likewise.
        ima_weight: likewise.
        restarts: as for `optimize`.
        max_iter: its `iterations`.
        tol: its `tolerance`.
        random_state: a seed or a NumPy `RandomState`.

    Attributes:
        fit_: the `Fit`, for `diagnose`, `project`, the plots and all the rest.
        embedding_: the fitted rows' places.
        n_iter_: the iterations of the best restart.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        method: str = "variational",
        likelihood: str = "gaussian",
        kernel: Any = "rbf",
        inducing: int | None = None,
        noise: str = "common",
        scale: str = "column",
        ima_weight: float = 0.0,
        restarts: int = 1,
        max_iter: int = 3000,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.method, self.likelihood = n_components, method, likelihood
        self.kernel, self.inducing, self.noise, self.scale = kernel, inducing, noise, scale
        self.ima_weight, self.restarts, self.max_iter = ima_weight, restarts, max_iter
        self.tol, self.random_state = tol, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.likelihood != "gaussian"
        return tags

    def _table(self, X: Any, **rules: Any) -> Any:
        accepted = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan", "dtype": np.float64}
        table = validate_data(self, X, **accepted, **rules)
        if isinstance(table, np.ndarray) and hasattr(self, "feature_names_in_"):
            return pd.DataFrame(table, columns=self.feature_names_in_)
        return table

    def fit(self, X: Any, y: Any = None) -> "GPLVM":
        check_count("n_components", self.n_components, 1)
        least = {"ensure_min_samples": 2, "ensure_min_features": self.n_components}
        shared = (
            "method",
            "likelihood",
            "kernel",
            "inducing",
            "noise",
            "scale",
            "ima_weight",
            "restarts",
        )
        seed = self.random_state
        self.fit_ = optimize(
            gplvm,
            self._table(X, **least),
            latent_dim=self.n_components,
            iterations=self.max_iter,
            tolerance=self.tol,
            seed=int(seed)
            if isinstance(seed, Integral)
            else check_random_state(seed).randint(2**31),
            progress=False,
            **{name: getattr(self, name) for name in shared},
        )
        self.embedding_, self._n_features_out = embedding(self.fit_), self.n_components
        best = self.fit_.idata.attrs["best_restart"]
        self.n_iter_ = int(self.fit_.idata.optimisation["iterations"][best])
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "fit_")
        return places_of(self.fit_, self._table(X, reset=False))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these places decode to."""
        check_is_fitted(self, "fit_")
        return rows_at(self.fit_, points_in_frame(self.fit_, check_array(X)))
