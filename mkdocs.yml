site_name: latentzoo
site_description: Exact, fast MCMC for latent Gaussian models and Bayesian GPLVMs, in NumPyro
site_dir: build/site
# The site then opens from the disk, with no server.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

hooks: [scripts/docs_hooks.py]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The hook adds the pages that lie outside docs/, under their paths in the repository.
not_in_nav: |
  /benchmarks/results/
  /examples/
  /LICENSE.md

nav:
  - Home: README.md
  - Manual:
      - getting-started.md
      - models.md
      - formulas.md
      - adding-a-model.md
      - sums.md
      - spatial.md
      - gaussian-priors.md
      - sampling.md
      - speed.md
      - optimisation.md
      - checking-a-fit.md
      - gplvm.md
      - gplvm-family.md
      - command-line.md
      - studies.md
      - run-files.md
      - limits.md
  - Reference:
      - api.md
      - app/data/README.md
  - Benchmarks:
      - Speed: benchmarks/README.md
      - benchmarks/samplers.md
      - benchmarks/calibration.md
      - benchmarks/sums.md
      - benchmarks/spatial.md
      - benchmarks/gplvm.md
      - benchmarks/ima.md
  - Contributing:
      - architecture.md
      - development.md
