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
  - Simulated fields:
      - Tutorial: tutorials/simulator.md
      - guides/own-graphs.md
      - guides/one-graph.md
      - reference/mesh-inputs.md
      - guides/method.md
      - Results: results/simulations.md
  - Training:
      - guides/training.md
      - guides/dashboards.md
      - guides/clusters.md
  - Sensor networks:
      - Tutorial: tutorials/sensors.md
      - Guide: guides/sensors.md
      - Inputs: reference/sensor-inputs.md
      - Results: results/sensors.md
  - Power grids:
      - Tutorial: tutorials/grid.md
      - Guide: guides/grids.md
      - Inputs: reference/grid-inputs.md
      - Results: results/grids.md
  - The Chebyshev layer:
      - Tutorial: tutorials/layer.md
      - Guide: guides/kernels.md
      - Results: results/kernels.md
  - GAUGE:
      - Guide: guides/gauge.md
      - Inputs: reference/gauge-inputs.md
      - Results: results/gauge.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/metrics.md
      - reference/files.md
      - reference/models.md
      - results/training.md
      - reference/glossary.md
      - reference/upgrading.md
      - contributing.md
