"""A start at the principal components, for latent inputs whose model offers no start of its own."""

import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.marginal import sites_around
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import statically
from latentzoo.gp.tracing.joint import Joint


def principal_shift(joint: Joint, starts: np.ndarray) -> np.ndarray:
    """What to add to θ to spread the embedding along the data's principal components.

    `starts` holds random values of θ, one in each row. They set the size of the spread.
    """
    if not (joint.embedding and (name := joint.latent_inputs) and joint.field_shapes):
        return np.zeros(joint.size)
    decoders = joint.embedding.decoders

    def shift(middle: Array, spread: Array) -> Array:
        trace = joint.run(middle).trace
        sites = sites_around(joint, middle, joint.zero_fields())
        # Slopes, unlike targets, are zero in cells that the likelihood ignores.
        readers = [sites[decoder] for decoder in decoders]
        data = jnp.hstack([site.precision * site.target for site in readers])
        axes = jnp.linalg.svd(data - data.mean(0), full_matrices=False)[0]
        count = trace[name]["value"].size // len(data)
        scores = np.sqrt(len(data)) * axes @ np.eye(axes.shape[1], count)
        # A start is a median of five draws, so it has about half of its prior's spread.
        parts = joint.unflatten(2 * spread)
        return jnp.concatenate(
            [part.ravel() * (scores.ravel() if n == name else 0) for n, part in parts.items()]
        )

    offered = statically(lambda theta: "start" in joint.run(theta).trace[name]["infer"], starts[0])
    if offered or joint.shapes[name][0] != joint.field_shapes[decoders[0]][0]:
        return np.zeros(joint.size)
    return np.nan_to_num(jit_lightly(shift)(starts.mean(0), starts.std(0)))
