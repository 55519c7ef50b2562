site_name: lnn-hw
site_dir: build/site
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature: false
            show_bases: false
            merge_init_into_class: true
            heading_level: 3
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/recordings.md
      - tutorials/events.md
      - tutorials/healthy.md
      - tutorials/converters.md
  - Guides:
      - guides/data.md
      - guides/training.md
      - guides/scores.md
      - guides/explaining.md
      - guides/streams.md
      - guides/features.md
      - guides/layouts.md
      - guides/events.md
      - guides/memory.md
      - guides/anomalies.md
      - guides/fuzzy.md
      - guides/importing.md
      - guides/pytorch.md
      - guides/hardware.md
      - guides/verification.md
      - guides/boards.md
      - guides/sensors.md
      - guides/converters.md
      - guides/checking.md
      - guides/links.md
      - guides/integration.md
      - guides/c.md
  - Reference:
      - reference/rules.md
      - reference/commands.md
      - reference/python.md
      - reference/files.md
      - reference/numbers.md
      - reference/limits.md
      - reference/architecture.md
  - results.md
