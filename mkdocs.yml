site_name: torch-ops
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [fenced_code, tables]
extra_css: [site.css]
hooks: [tools/site_pages.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
not_in_nav: |
  /examples-*
  /csrc-*
nav:
  - index.md
  - Start:
      - Tutorial: examples-notebook-tutorial-ipynb.md
      - comparison.md
      - porting.md
      - debugging.md
  - Writing operators:
      - fuse.md
      - formulas.md
      - tensors.md
      - options.md
      - products.md
      - recurrences.md
      - kernels.md
      - symbolic.md
  - Running them:
      - pytorch.md
      - sharding.md
      - cuda.md
      - numpy.md
      - tensorflow.md
      - builds.md
      - packaging.md
  - Reference:
      - reference.md
      - performance.md
      - architecture.md
