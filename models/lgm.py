"""Any latent Gaussian model that a formula can describe."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentzoo.gp.support.data import Data
from latentzoo.gp.support.declaration import Declaration, Picture
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.tracing.latent_sum import latent_sum

from ._formula.fixed import Fixed
from ._formula.listing import in_words
from ._formula.random_terms import term_of
from ._formula.response import Response
from ._formula.rows import Rows
from ._formula.syntax import BETA, Formula, parse
from ._priors import Priors, replace_priors


@Declaration({"data": "row"}, picture=Picture.TERMS.value, takes_tables=True, takes_formula=True)
def lgm(
    data: Data,
    formula: str,
    *,
    family: str = "gaussian",
    link: str | None = None,
    graph: Any = None,
    priors: Priors = None,
    terms: Sequence[str] | None = None,
    without: Sequence[str] | None = None,
) -> None:
    """Fixed and random effects, smooths, walks and maps, from a formula.

    y ~ family(link⁻¹(f)), where f is the sum of the formula's terms. Sites: `f`, `beta` over
    `coefficient`, each term and its hyperparameters, and the family's own, all in the data's units.

    Args:
        data: a table with named columns. Missing responses are predicted.
        formula: such as "cases ~ age + offset(log(expected)) + (1 | clinic) + bym2(area)". Its
            other terms are gp, rw1, rw2, ar1 and icar. The response may be prop(successes, trials)
            or censored(time, event).
        family: "gaussian", "student_t", "bernoulli", "binomial", "beta_binomial", "poisson",
            "negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial",
            "gamma", "lognormal", "beta", "ordinal", "categorical" or "weibull".
        link: by default the family's usual one. "identity" or "log" for the first two, and
            "logit", "probit" or "cloglog" for a probability.
        graph: for icar and bym2, two columns with the labels of each edge, or a SciPy sparse matrix
            over the sorted labels (or a Categorical's categories), or a dict of those by column.
        priors: by site, a distribution in place of its prior, or a number to fix it at. "beta"
            takes a Normal, or a dict from coefficients to Normals.
        terms: for `predict`, the only ones to add up, such as ["beta", "offset"].
        without: for `predict`, terms to leave out. Their columns are then not needed.
    """
    whole = parse(formula)
    rows, chosen = Rows(data, whole), whole.choosing(terms, without)
    from_data("terms", lambda: _terms_to_fit(whole, chosen, graph))
    response = Response(whole, rows, family, link)
    offset = sum(map(rows.numbers, chosen.offsets), np.zeros(len(rows)))
    centre, scale, spread = from_data("y_scale", lambda: response.measure(offset))

    with replace_priors(priors, strict=chosen == whole) as replaced:
        beta = Fixed(whole.fixed, rows, response, centre, scale, replaced)
        parts = beta.terms() if BETA in chosen.term_names else []
        parts += [term_of(effect, rows, graph, scale) for effect in chosen.effects]
        response.sample_parameters(spread)
    Declaration(priors=in_words(replaced.seen)).announce()
    if not parts:
        raise ValueError("the cutpoints take the place of the intercept, so another term is needed")
    response.follow(latent_sum("f", *parts, offset=offset, outputs=response.outputs))


def _terms_to_fit(whole: Formula, chosen: Formula, graph: Any) -> list[str]:
    if chosen != whole:
        raise ValueError("terms and without are for predict: to fit fewer terms, edit the formula")
    if graph is not None and not whole.needs_graph:
        raise ValueError("graph was given, but the formula has no icar or bym2 to use it")
    return whole.term_names
