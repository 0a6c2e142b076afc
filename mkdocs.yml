site_name: lightning-gtl
strict: true
# So that site/index.html opens without a server.
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
watch: [README.md, CONTRIBUTING.md, lightning_gtl]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [wide.css]
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 110
            merge_init_into_class: true
            inherited_members: true
            docstring_options: {warnings: false, returns_named_value: false, returns_multiple_items: false}
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/sensors.md
      - tutorials/layer.md
      - tutorials/grid.md
  - Guides:
      - guides/method.md
      - guides/sensors.md
      - guides/grids.md
      - guides/training.md
      - guides/own-graphs.md
      - guides/one-graph.md
      - guides/meshes.md
      - guides/placement.md
      - guides/own-modules.md
      - guides/clusters.md
      - guides/dashboards.md
      - guides/kernels.md
      - guides/gauge.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/metrics.md
      - reference/grid-inputs.md
      - reference/sensor-inputs.md
      - reference/gauge-inputs.md
      - reference/readers.md
      - reference/files.md
      - reference/models.md
      - reference/internals.md
      - reference/glossary.md
      - reference/upgrading.md
  - Results:
      - results/simulations.md
      - results/grids.md
      - results/sensors.md
      - results/kernels.md
      - results/training.md
      - results/gauge.md
  - contributing.md
