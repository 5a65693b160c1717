"""The volatility problems in R's stochvol, which needs Rscript on the path."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from problems import Returns

# Under its own prior, stochvol's correction resamples the draws, which would give a false ESS.
SCRIPT = """
suppressMessages(library(stochvol))
given <- as.list(as.integer(commandArgs(TRUE)))
names(given) <- c("own", "seed", "chains", "warmup", "draws", "thin")
prior <- if (given$own) specify_priors() else specify_priors(
  mu = sv_normal(0, sqrt(10)), phi = sv_beta(20, 1.5), sigma2 = sv_inverse_gamma(2.5, 0.025))
y <- scan("returns.txt", quiet = TRUE)
RNGkind("L'Ecuyer-CMRG")
set.seed(given$seed)
seconds <- system.time(fit <- svsample(
  y, draws = given$draws * given$thin, burnin = given$warmup, thin = given$thin,
  priorspec = prior, expert = list(correct_model_misspecification = !given$own), quiet = TRUE,
  n_chains = given$chains, n_cpus = given$chains, parallel = "multicore"))[["elapsed"]]
kept <- sapply(seq_len(given$chains), function(chain)
  t(cbind(as.matrix(para(fit, chain))[, c("mu", "phi", "sigma")], as.matrix(latent(fit, chain)))))
writeBin(as.vector(kept), "draws.bin")
cat(seconds)
"""


def stochvol(
    problem: Returns, seed: int, chains: int, warmup: int, draws: int, thin: int = 20
) -> dict[str, Any]:
    """Its time is shared between warm-up and sampling by their iterations."""
    numbers = int(problem.stochvol_prior), seed, chains, warmup, draws, thin
    with TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "returns.txt"), problem.y)
        command = ["Rscript", "-", *map(str, numbers)]
        seconds = float(subprocess.check_output(command, input=SCRIPT, text=True, cwd=folder))
        kept = np.fromfile(Path(folder, "draws.bin")).reshape(chains, draws, -1)
    each = seconds / (warmup + draws * thin)
    return {
        "draws": dict(
            zip(problem.sites, [*np.moveaxis(kept[..., :3], 2, 0), kept[..., 3:]], strict=True)
        ),
        "seconds": {"compile": 0.0, "warmup": each * warmup, "sampling": each * draws * thin},
    }
