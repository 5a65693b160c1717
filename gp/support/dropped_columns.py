"""Columns of a table that a model leaves out, and that its predictions get back."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .messages import send


class Dropped(NamedTuple):
    dim: str  # over which the model's sites hold the kept columns
    labels: list[Any]  # of the whole table's columns
    kept: list[int]
    response: np.ndarray  # for each of the table's columns, its value if it was dropped
    latent: np.ndarray  # likewise for a Gaussian latent

    def declare(self) -> None:
        send("dropped", lambda _: (), self)

    def restore(self, sites: xr.Dataset, latents: list[str]) -> xr.Dataset:
        whole = {}
        for name, site in sites.items():
            if site.dims[-1:] == (self.dim,):
                fill = self.latent if name in latents else self.response
                whole[name] = site.dims, self._widened(site.values, fill)
        labels = pd.Index(self.labels, tupleize_cols=False)
        restored = sites.drop_vars([*whole, self.dim]).assign(whole)
        return restored.assign_coords({self.dim: np.asarray(labels)})

    def _widened(self, values: np.ndarray, fill: np.ndarray) -> np.ndarray:
        if len(self.kept) == len(fill):
            return values
        dropped = np.delete(np.arange(len(fill)), self.kept)
        dtype = values.dtype if (fill[dropped] % 1 == 0).all() else float
        whole = np.empty((*values.shape[:-1], len(fill)), dtype)
        whole[..., self.kept], whole[..., dropped] = values, fill[dropped]
        return whole
