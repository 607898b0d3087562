site_name: otdist
# So that the site opens from a folder, with no server.
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
# Pygments colours the code, so that the site fetches nothing.
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}]
extra_css: [style.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Arguments that belong together share a line.
            docstring_options: {warnings: false, returns_multiple_items: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Tutorials: [tutorials/watch.md, tutorials/match.md, tutorials/audit.md]
  - Guides:
      - guides/monitor.md
      - guides/distance.md
      - guides/sinkhorn.md
      - guides/exact.md
      - guides/match.md
      - guides/pot.md
      - guides/pytorch.md
      - guides/audit.md
      - guides/sample.md
      - guides/honest-sample.md
      - guides/repair.md
      - guides/clustering.md
      - guides/documents.md
      - guides/colours.md
      - guides/cluster.md
      - guides/service.md
      - guides/sources.md
      - guides/storage.md
      - guides/gpu.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/outputs.md
      - reference/tables.md
      - reference/features.md
      - reference/solvers.md
      - reference/formats.md
      - reference/benchmarks.md
  - Explanation:
      - explanation/drift.md
      - explanation/transport.md
      - explanation/audit.md
      - explanation/fast-sbs.md
      - explanation/reproduction.md
      - explanation/performance.md
      - explanation/design.md
  - CHANGELOG.md
  - CONTRIBUTING.md
