site_name: jaxest
site_dir: build/manual
use_directory_urls: false  # so that the pages open from a folder, with no server

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
  navigation_depth: 3

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!."]  # a model's methods are for contributors; results ask for theirs
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Start:
      - tutorial.md
      - jobs.md
      - three-estimators.md
      - coming-from.md
      - scikit-learn.md
  - Describe:
      - data.md
      - models.md
      - families.md
      - regression.md
      - mixtures.md
      - latent-classes.md
      - hidden-markov-models.md
  - Estimate:
      - fitting.md
      - statuses.md
      - posterior.md
      - uncertainty.md
      - simulation.md
  - Use the result:
      - plots.md
      - saving.md
  - Scale up:
      - large-data.md
      - devices.md
      - performance.md
  - Look up:
      - limits.md
      - reference.md
  - Contribute:
      - adding-a-family.md
      - architecture.md
