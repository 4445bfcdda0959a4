site_name: jaxpool
theme: readthedocs
nav:
  - index.md
  - semantics.md
  - recipes.md
  - api.md
  - porting.md
  - performance.md
  - devices.md
  - converters.md
  - design.md
  - contributing.md
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            separate_signature: true
            show_root_heading: true
            show_source: false
