"""Where pine saplings cluster in a 10 m square.

Usage: python examples/zoo/finnish_pines.py finpines.csv

The data (Kellomaki and Penttinen) is under the GPL, so it is not bundled. In R, this writes it:
write.csv(as.data.frame(spatstat.data::finpines), "finpines.csv")
"""

import sys

import pandas as pd

import latentzoo as lz

if len(sys.argv) != 2:
    sys.exit(__doc__)
saplings = pd.read_csv(sys.argv[1])[["x", "y"]]
fit = lz.sample(lz.models.log_gaussian_cox, saplings, [(-5, 5), (-8, 2)])
print(fit)
lz.plot_fit(fit).savefig("finnish_pines.png", dpi=80)
